"""The gate for CI: `--max-peak`, brief reports, and `diff --fail-on-increase`."""

import json

import pytest
from support import MEMWHY, MIB, TESTS

PROGRAM = """
    {preamble}
    import numpy as np
    table = np.ones(300 << 17)
    def step():
        rows = [bytes([1]) * 100_000 for _ in range(500)]
        {extra}
        return (table * 2).sum()
    for _ in range(5):
        step()
"""
TENTH_MORE = "copy = table[: 68 << 17].copy()"


def record(work, name, extra="", preamble=""):
    script = work.write(PROGRAM.format(extra=extra, preamble=preamble), "src/job.py")
    result = work.memwhy("run", "-q", "-o", f"{name}.memwhy", "--json", "--brief", script)
    (work.folder / f"{name}.json").write_text(result.stdout)
    return result


def gate(work, *words):
    return work.memwhy("diff", "--fail-on-increase", *words)


def test_a_tenth_more_fails_and_its_line_is_named_though_the_others_moved(work):
    (
        record(work, "base"),
        record(work, "same", preamble="# One.\n    # Two."),
        record(work, "more", TENTH_MORE, "\n    pass"),
    )
    for before, after in [("json", "memwhy"), ("json", "json"), ("memwhy", "memwhy")]:
        assert gate(work, "5%", f"base.{before}", f"same.{after}").returncode == 0
        result = gate(work, "5%", f"base.{before}", f"more.{after}")
        assert (result.returncode, "src/job.py:6 went from 0 B to 68 MiB" in result.stderr) == (3, True), result.stderr
        assert result.stdout.startswith("The peak in RAM")
    assert [gate(work, size, "base.json", "more.json").returncode for size in ("60MiB", "80MiB")] == [3, 0]
    assert gate(work, "0", "more.json", "base.json").returncode == 0
    answer = json.loads(gate(work, "5%", "--json", "base.json", "more.json").stdout)
    assert (answer["schema"], answer["ledger"], answer["peaks"][0]["line"]["line"]) == (1, [], 6)
    summary = gate(work, "5%", "--markdown", "base.json", "more.memwhy").stdout
    assert summary.startswith("### Memory: over")
    assert "| src/job.py\\:6, from 0 B to 68 MiB |" in summary
    assert str(work.folder) not in (work.folder / "more.json").read_text()


def test_a_later_run_that_failed_is_skipped_by_git_bisect_and_one_that_ran_out_is_bad(work):
    record(work, "base"), record(work, "broken", "1 / 0"), record(work, "greedy", "np.ones(1 << 45)")
    assert [gate(work, "5%", "base.json", f"{name}.json").returncode for name in ("broken", "greedy")] == [125, 3]


@pytest.mark.parametrize("path", sorted(TESTS.glob("recordings/*.memwhy"))[::6], ids=lambda path: path.stem)
def test_a_brief_report_is_short_and_agrees_with_the_whole(work, path):
    text = work.memwhy("report", "--json", "--brief", path).stdout
    brief, whole = json.loads(text), work.report(path)
    assert len(text.encode()) <= 4096
    assert [each["peak_bytes"] for each in brief["usage"]] == [each["peak_bytes"] for each in whole["usage"]]
    assert [each["cause"] for each in brief["findings"][:1]] == [each["cause"] for each in whole["findings"][:1]]
    (work.folder / "saved.json").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(brief, indent=2).replace("\n", "\r\n").encode()
    )
    assert gate(work, "0", "saved.json", path).returncode == 0


def test_max_peak_holds_each_device_to_its_own_size(work):
    recording = TESTS / "recordings/cuda_left_behind.memwhy"
    peaks = {each["device"]: each["peak_bytes"] for each in work.report(recording)["usage"]}
    above, below = (f"cuda:0={peaks['cuda:0'] // MIB + change}MiB" for change in (1, -1))
    limits = [[above], [below], ["1MiB", above], ["host=1TiB", "cuda:1=1MiB"], ["gpu=1GiB"], ["20"]]
    results = [work.memwhy("report", recording, *(f"--max-peak={each}" for each in words)) for words in limits]
    assert [result.returncode for result in results] == [0, 3, 3, 0, 2, 2]
    assert "no use of cuda:1" in results[3].stderr


def test_run_exits_with_3_above_max_peak_and_else_as_the_program_did(work):
    script = work.write("import sys\nblock = bytes([1]) * (200 << 20)\nsys.exit(int(sys.argv[1]))")
    runs = [("100MiB", 0), ("1GiB", 0), ("1GiB", 7)]
    assert [work.run("--max-peak", size, script, code).returncode for size, code in runs] == [3, 0, 7]


def test_why_gives_holders_and_reasons_as_data(work):
    record(work, "base")
    answer = json.loads(work.memwhy("why", "base.memwhy", "table", "--json", "--reasons").stdout)
    assert [(each["holder"], each["device"], each["bytes"] // MIB) for each in answer["holders"]] == [
        ("table", "host", 300)
    ]
    assert answer["reasons"][0]["reasons"]


@pytest.mark.slow
def test_git_bisect_finds_the_commit(work):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    record(work, "base")
    work.call(*git, "init")
    for number in range(10):
        work.write(PROGRAM.format(extra=TENTH_MORE * (number >= 6), preamble="\n" * number + "    pass"), "src/job.py")
        work.call(*git, "add", "src"), work.call(*git, "commit", "-m", f"commit {number}")
    check = f"{MEMWHY} run -q -o new.memwhy src/job.py; {MEMWHY} diff --fail-on-increase 5% base.json new.memwhy"
    work.call(*git, "bisect", "start", "HEAD", "HEAD~9")
    work.call(*git, "bisect", "run", "sh", "-c", check)
    assert work.call(*git, "log", "-1", "--format=%s", "refs/bisect/bad").stdout == "commit 6\n"
