"""Programs with a known fault, their repaired twins, and healthy ones. See cases/expected.toml."""

from importlib.metadata import version

import pytest
from expectations import CASES, assert_as_expected, has_twin, run_case
from support import HAS_GPU, can_import, machine_lacks


def names(wanted):
    marks = {name: [pytest.mark.slow] * case.get("slow", False) for name, case in CASES.items() if wanted(case)}
    return [pytest.param(name, marks=own) for name, own in marks.items()]


def check(work, card, name, fixed=False):
    case = CASES[name]
    if case.get("needs_gpu") and not HAS_GPU:
        machine_lacks("a GPU")
    if "needs_module" in case and not can_import(case["needs_module"]):
        pytest.skip(f"{case['needs_module']} does not import")
    if "cured_in_torch" in case and [*map(int, version("torch").split(".")[:2])] >= case["cured_in_torch"]:
        pytest.skip("this PyTorch does not have the fault")
    print(run_case(work, name, fixed, card).stderr, work.memwhy("report", "run.memwhy").stdout)
    assert_as_expected(work.report(), name, fixed, HAS_GPU or case.get("mock_gpu", False))


@pytest.mark.parametrize("name", names(lambda case: "cause" in case))
def test_a_fault_is_named(work, card, name):
    check(work, card, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", names(has_twin))
def test_the_advised_fix_removes_it(work, card, name):
    check(work, card, name, fixed=True)


@pytest.mark.parametrize("name", names(lambda case: "cause" not in case))
def test_a_healthy_program_gets_no_problem(work, card, name):
    check(work, card, name)
