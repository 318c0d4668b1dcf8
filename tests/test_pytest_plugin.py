"""The plug-in, by running pytest."""

import json
import sys

import pytest

PROJECT_TESTS = """
    import functools, logging, sys, warnings, pytest
    history, seen = [], {}

    def test_nothing_is_loaded_until_it_is_asked_for():
        assert "memwhy" not in sys.modules

    @pytest.mark.memory_limit("20 MiB")
    def test_over():
        assert len(bytes([1]) * (30 << 20))

    @pytest.mark.memory_limit("1 MB")
    class TestLimits:
        @pytest.mark.memory_limit("0.04 GiB", device="host")
        def test_under(self):
            for _ in range(5):
                assert len(bytes([1]) * (30 << 20))

        def test_own_failure(self):
            assert len(bytes([1]) * (30 << 20)) == 0

    @pytest.mark.memory_limit("lots")
    def test_bad_limit():
        pass

    def test_leak(assert_no_leak):
        assert_no_leak(lambda: history.append({"losses": [index / 2 for index in range(40)]}))

    def test_allowed_leak(assert_no_leak):
        assert_no_leak(lambda: history.append(bytes(1000)), allow=2000)

    def test_no_leak(assert_no_leak):
        def predict():
            cycle = [bytes(100_000)]
            cycle.append(cycle)
            seen[len(seen) % 40] = bytes(100_000)
            logging.warning("x" * 2000 + str(len(seen)))
            warnings.simplefilter("always")
            warnings.warn(f"{len(seen):>2000}")
        assert_no_leak(predict)
"""


def test_limits_and_leaks_fail_with_their_lines_and_holders(work):
    result = work.call(
        sys.executable,
        "-m",
        "pytest",
        "-rf",
        "--show-capture=no",
        "--strict-markers",
        work.write(PROJECT_TESTS, "test_it.py"),
    )
    lines = [line.split() for line in result.stdout.splitlines()]
    failed = {words[1].split("::")[-1] for words in lines if words[:1] == ["FAILED"]}
    assert failed == {"test_over", "test_own_failure", "test_bad_limit", "test_leak"}, result.stdout
    assert "4 failed, 4 passed" in result.stdout
    text = " ".join(result.stdout.split())
    assert "over the memory limit of 20,971,520 bytes on host" in text
    assert "by line test_it.py:9 30 MiB" in text
    assert "assert 31457280 == 0" in text
    assert "not 'lots'" in text
    assert "bytes behind, held by test_it.history[*]" in text


def test_a_leak_fails_with_the_line_that_keeps_it(work):
    source = """
        history = []
        def step():
            item = bytes([1]) * 300_000
            history.append(item)
        def test_leak(assert_no_leak):
            assert_no_leak(step)
    """
    result = work.call(sys.executable, "-m", "pytest", work.write(source, "test_it.py"))
    assert "kept at test_it.py:4, in step() 4 | history.append(item)" in " ".join(result.stdout.split())


def test_the_probe_is_gone_between_the_tests_that_need_it(work):
    source = """
        import sys, pytest
        def is_tracking():
            return sys.modules["memwhy"]._connection._state.probe.is_started()
        @pytest.mark.xfail(strict=True, raises=pytest.fail.Exception)
        @pytest.mark.memory_limit("20 MiB")
        def test_over():
            assert len(bytes([1]) * (30 << 20))
        def test_between():
            assert not is_tracking()
        @pytest.mark.xfail(strict=True, raises=pytest.fail.Exception)
        @pytest.mark.memory_limit("20 MiB")
        def test_over_again():
            assert len(bytes([1]) * (30 << 20))
    """
    result = work.call(sys.executable, "-m", "pytest", "-q", work.write(source, "test_project.py"))
    assert "1 passed, 2 xfailed" in result.stdout, result.stdout


def test_a_baseline_is_kept_and_a_rise_above_it_fails(work):
    source = """
        import os, pytest
        @pytest.mark.memory_baseline("10%")
        @pytest.mark.parametrize("mib", [100, 200])
        def test_it(mib):
            block = bytes([1]) * (mib + int(os.environ["MORE"]) << 20)
    """

    def outcome(more, *words):
        result = work.call(sys.executable, "-m", "pytest", work.write(source, "test_it.py"), *words, env={"MORE": more})
        return result.returncode, result.stdout

    assert "run pytest --update-memory-baselines" in outcome("0")[1]
    assert outcome("0", "--update-memory-baselines", "-n", 2)[0] == 0
    kept = json.loads((work.folder / "memory-baselines.json").read_text())
    assert kept["test_it.py::test_it[200]"]["host"] == pytest.approx(200 << 20, rel=0.02)
    code, printed = outcome("15")
    assert (code, "1 failed, 1 passed" in printed, "test_it.py:5" in printed) == (1, True, True), printed
