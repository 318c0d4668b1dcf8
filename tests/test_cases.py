"""Programs with a known fault, their repaired twins, and healthy ones. See cases/expected.toml."""

import re
from pathlib import Path

import pytest
import tomli
from support import HAS_GPU, MIB, TESTS, assert_explained, can_import, free_port, ledger, mib_of, problems

CASES = tomli.loads((TESTS / "cases/expected.toml").read_text())
# glibc really does keep freed blocks around a leak, so this may be reported beside one.
SIDE_EFFECT = "malloc-retention"


def names(wanted):
    marks = {name: [pytest.mark.slow] if case.get("slow") else [] for name, case in CASES.items() if wanted(case)}
    return [pytest.param(name, marks=own) for name, own in marks.items()]


def script_of(name):
    return TESTS / "cases" / CASES[name].get("script", f"{name}.py")


def record(work, name, fixed=False):
    case = CASES[name]
    if case.get("needs_gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")
    if "needs_module" in case and not can_import(case["needs_module"]):
        pytest.skip(f"{case['needs_module']} does not import")
    launch = ["--", *case["launch"].format(port=free_port()).split()] if "launch" in case else []
    env = {**case.get("env", {}), **(case.get("fixed_env", {}) if fixed else {})}
    result = work.run(*launch, script_of(name), *case.get("args", []), *["--fixed"] * fixed, env=env)
    report = work.report()
    expected = (None, None) if fixed else (case.get("signal"), case.get("out_of_memory"))
    assert (report["outcome"]["signal"], report["outcome"]["out_of_memory"]) == expected
    assert any(expected) or result.returncode == 0, result.stderr
    assert not [caveat for caveat in report["caveats"] if "could not see" in caveat]
    assert_explained(ledger(report))
    for device, kinds in {} if fixed else case.get("ledger", {}).items():
        for kind, (low, high) in kinds.items():
            assert low <= mib_of(ledger(report, device), kind) <= high, kind
    return report


@pytest.mark.parametrize("name", names(lambda case: "cause" in case))
def test_a_fault_is_named(work, name):
    case, report = CASES[name], record(work, name)
    found = [each for each in problems(report) if each["cause"] != SIDE_EFFECT or case["cause"] == SIDE_EFFECT]
    assert [each["cause"] for each in found] == [case["cause"]], work.memwhy("report", "run.memwhy").stdout
    finding = found[0]
    assert finding["device"] == case.get("device", "cuda:0" if HAS_GPU else "host")
    assert case["mib"][0] <= finding["bytes"] / MIB <= case["mib"][1]
    assert re.search(case.get("holder", ""), finding["holder"] or "")
    assert re.search(case.get("says", ""), f"{finding['summary']} {finding['why']} {finding['fix']}")
    if "line" in case:
        place = finding["allocated_at"]
        assert Path(place["file"]) == script_of(name)
        assert case["line"] in script_of(name).read_text().splitlines()[place["line"] - 1]
    if "rank" in case:
        assert [each["rank"] for each in report["processes"] if each["pid"] == finding["pid"]] == [case["rank"]]


@pytest.mark.parametrize("name", names(lambda case: "cause" in case and case.get("twin", True)))
def test_the_advised_fix_removes_it(work, name):
    assert problems(record(work, name, fixed=True)) == []


@pytest.mark.parametrize("name", names(lambda case: "cause" not in case))
def test_a_healthy_program_gets_no_problem(work, name):
    report = record(work, name)
    assert problems(report) == []
    assert report["processes"][0]["examined"]
