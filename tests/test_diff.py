"""`memwhy diff`."""

import json

import pytest
from support import MIB, TESTS, Workplace

LIBRARY = """
    #include <stdlib.h>
    #include <string.h>
    void *volatile last;
    void read_sample(void) {
        last = memset(malloc(1 << 20), 1, 1 << 20);
        if (!LEAKS && !getenv("SENSOR_TRACE") && !getenv("VERBOSE")) free(last);
    }
"""
PROGRAM = """
    import ctypes, os, sys, time
    sensor = ctypes.CDLL(os.environ["LIBRARY"])
    history = {"\\x1b[2Jall": [], "other": None}
    for step in range(100):
        sensor.read_sample()
        if "--keep" in sys.argv:
            history["\\x1b[2Jall"].append(b"1" * (1 << 20))
        if step == 5 and "--crash" in sys.argv:
            sys.exit(7)
        time.sleep(0.012)
"""
OLD, NEW = "./libsensor-0a1b2c3d.so.1", "./libsensor-9f8e7d6c.so.2"
NOISE = {"OLDPWD": "/", "SSH_TTY": "x", "SLURM_JOB_ID": "1", "SHLVL": "1"}
DECOYS = {"AA_FIRST": "1", "MALLOC_ARENA_MAX": "8", "OMP_NUM_THREADS": "2", "ZZ_PRIVATE": "hunter2"}
RUNS = {
    "healthy": ([], {}),
    "traced": ([], {"SENSOR_TRACE": "1", **NOISE, **DECOYS}),
    "verbose": ([], {"VERBOSE": "1", "ZZ_PRIVATE": "hunter2", "AA_PRIVATE": "x"}),
    "upgraded": ([], {"LIBRARY": NEW, **DECOYS}),
    "keeping": (["--keep"], {}),
    "crashed": (["--crash"], {}),
}


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    """Compares two of RUNS, each recorded when it is first needed."""
    work = Workplace(tmp_path_factory.mktemp("diff"))
    for leaks, name in enumerate([OLD, NEW]):
        work.call("cc", "-shared", "-fPIC", f"-DLEAKS={leaks}", work.write(LIBRARY, "sensor.c"), "-o", name, check=True)
    script = work.write(PROGRAM)

    def compare(*names, flags=("--json",), **options):
        for name in (name for name in names if not (work.folder / name).exists()):
            arguments, variables = RUNS[name]
            work.memwhy("run", "-q", "-o", name, script, *arguments, env={"LIBRARY": OLD, **variables})
        result = work.memwhy("diff", *names, *flags, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) if "--json" in flags else result.stdout

    return compare


def names(found):
    return [difference["name"] for difference in found["environment"]]


def test_a_leaking_library_and_its_switch_come_first(diff):
    found = diff("healthy", "traced")
    row = found["ledger"][0]
    assert (found["schema"], found["verdict"]) == (1, "new-problem")
    assert (row["device"], row["kind"], row["label"]) == ("host", "native-heap", OLD[2:])
    assert row["after_bytes"] - row["before_bytes"] == pytest.approx(100 * MIB, rel=0.1)
    assert [found["environment"][0][key] for key in ("name", "before", "after")] == ["SENSOR_TRACE", None, "1"]
    assert set(names(found)) == {"SENSOR_TRACE", *DECOYS}
    assert "hunter2" not in str(found)


def test_the_changes_add_up_to_that_of_the_total(diff):
    found = diff("healthy", "traced")
    (total,) = found["totals"]
    changes = [row["after_bytes"] - row["before_bytes"] for row in found["ledger"]]
    assert sum(changes) == total["after_bytes"] - total["before_bytes"]
    assert changes == sorted(changes, key=abs, reverse=True)
    assert total["before_bytes_per_second"] == 0 < total["after_bytes_per_second"]


def test_a_switch_with_no_telling_name_outranks_variables_with_unknown_values(diff):
    assert names(diff("healthy", "verbose"))[0] == "VERBOSE"


def test_a_library_that_grew_and_changed_its_file_name_is_one_culprit(diff):
    culprit = diff("healthy", "upgraded")["environment"][0]
    assert culprit["name"] == "libsensor.so"
    assert culprit["before"].startswith(OLD[2:])
    assert culprit["after"].startswith(NEW[2:])
    found = diff("traced", "upgraded")
    (row,) = [row for row in found["ledger"] if "libsensor" in (row["label"] or "")]
    assert (row["before_label"], row["label"], found["verdict"]) == (OLD[2:], NEW[2:], "not-fixed")


def test_a_fix_is_confirmed_with_the_holder_that_went(diff):
    found = diff("keeping", "healthy")
    assert (found["verdict"], names(found)) == ("fixed", ["command"])
    assert [(change["fate"], change["before"]["cause"]) for change in found["findings"]] == [("gone", "growing-holder")]
    assert (found["holders"][0]["holder"][:8], found["holders"][0]["after_bytes"]) == ("history[", 0)
    text = diff("keeping", "healthy", flags=["--all"])
    assert (text.startswith("The peak in RAM went from"), "\nfixed: " in text) == (True, True)
    assert "history[" in text
    assert "\x1b" not in text


def test_a_run_that_crashed_early_confirms_nothing(diff):
    found = diff("keeping", "crashed")
    assert found["verdict"] == "unconfirmed"
    assert "the later run failed" in found["summary"]


def test_a_run_does_not_differ_from_itself(diff):
    found = diff("healthy", "healthy")
    assert (found["verdict"], found["summary"]) == ("no-problem", "Memory is about the same.")
    assert found["environment"] == found["holders"] == found["caveats"] == []


def test_two_snapshots(work):
    files = [TESTS / f"snapshots/{name}.pickle.gz" for name in ("healthy", "leak")]
    found = json.loads(work.memwhy("diff", *files, "--json").stdout)
    assert [total["device"] for total in found["totals"]] == ["cuda:0"]
    assert (found["verdict"], found["ledger"][0]["kind"]) == ("new-problem", "tensors")
    assert found["holders"][0]["holder"] == "blocks from train.py:18"


def test_a_file_that_is_no_recording_is_named(work):
    result = work.memwhy("diff", TESTS / "snapshots/leak.pickle.gz", work.write("text", "notes.txt"))
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("memwhy: cannot read notes.txt")
