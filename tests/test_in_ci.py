"""`--accept`, `--fail-on inconclusive` and `why --reasons`."""

import json

import pytest
from support import TESTS, problems

LEAK = TESTS / "recordings/cpu/paced_flat_out.memwhy"
LEAKING = """
    import time
    kept = []
    for _ in range(100):
        kept.append(bytes([1]) * (1 << 20))
        time.sleep(0.005)
"""


@pytest.mark.parametrize(("pattern", "exit_code"), [("kept", 0), ("kept=1GiB", 0), ("kept=80MiB", 3), ("other", 3)])
def test_an_accepted_holder_fails_no_run_until_it_passes_its_size(work, pattern, exit_code):
    assert work.run("--fail-on", "problem", "--accept", pattern, work.write(LEAKING)).returncode == exit_code


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_nearest_pyproject_accepts_holders_too(work, start, newline):
    assert problems(work.report(LEAK))
    text = f'{start}[project]{newline}name = "é"{newline}[tool.memwhy]{newline}accept = ["awaiting_*"]{newline}'
    (work.folder / "pyproject.toml").write_bytes(text.encode())
    work.folder /= "inner"
    work.folder.mkdir()
    (finding,) = work.report(LEAK)["findings"]
    assert (finding["severity"], finding["keeping"]) == ("note", "accepted")


@pytest.mark.parametrize(
    ("setting", "words"),
    [('accept = "kept"', "pyproject.toml:2"), ("acept = []", "acept"), ('accept = ["kept=500"]', "not a size")],
)
def test_a_wrong_setting_is_refused_before_the_program_starts(work, setting, words):
    work.write(f"[tool.memwhy]\n{setting}", "pyproject.toml")
    result = work.run(work.write("print('ran')"))
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_pyproject_that_is_broken_for_another_tool_is_no_obstacle(work):
    work.write("[tool.other", "pyproject.toml")
    assert work.run(work.write("")).returncode == 0


def test_a_run_that_saw_nothing_fails_on_inconclusive(work):
    assert work.run("--fail-on", "inconclusive", work.write("")).returncode == 0
    assert work.run("--fail-on", "inconclusive", work.write(LEAKING)).returncode == 3
    assert work.run("--fail-on", "problem", "--", "true").returncode == 0
    assert work.run("--fail-on", "inconclusive", "--", "true").returncode == 3
    assert work.report()["inconclusive"]
    assert "No memory problem found" not in work.memwhy("report", "run.memwhy").stdout


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("paced_flat_out", "problem[growing-holder]: it grew by 400 MiB"),
        ("healthy_replay_buffer", "went on, and it grew no further"),
    ],
)
def test_why_gives_the_reasons(work, case, words):
    assert words in " ".join(work.memwhy("why", "--reasons", LEAK.with_stem(case)).stdout.split())


def test_with_json_stdout_has_the_verdict_and_nothing_else(work):
    result = work.memwhy("run", "--json", "-o", "run.memwhy", work.write("print('{chatter'); raise SystemExit(5)"))
    assert (result.returncode, json.loads(result.stdout)) == (5, work.report())
    assert result.stderr.startswith("{chatter\n")
