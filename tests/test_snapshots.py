"""PyTorch's own snapshots. Those in snapshots/ are from an H200, and the figures are PyTorch's counters at the time."""

import gzip
import os
import pickle
import random

import pytest
from support import TESTS, ledger, mib_of, problems

SNAPSHOTS = {
    "leak": (428929024, 635437056, 571540992, [("growing-holder", 251658240, 18)]),
    "healthy": (177270784, 434110464, 328271360, []),
    "fragmented-oom": (234881024, 1879048192, 1879048192, [("cuda-fragmentation", 1644167168, 23)]),
    "expandable": (771751936, 880803840, 1879048192, []),
    "graph-pool": (404767744, 543162368, 538985472, []),
}


def path_of(name):
    return TESTS / f"snapshots/{name}.pickle.gz"


def load(name):
    return pickle.loads(gzip.decompress(path_of(name).read_bytes()))


def summary(report):
    last, (peak,) = ledger(report, "cuda:0"), report["processes"][0]["peaks"]
    assert mib_of(last, "unexplained") == 0
    found = [(each["cause"], each["bytes"], each["allocated_at"]["line"]) for each in problems(report)]
    return mib_of(last, "tensors") * (1 << 20), last["total_bytes"], peak["bytes"], found


def report_on(work, snapshot, protocol=4):
    (work.folder / "snapshot").write_bytes(pickle.dumps(snapshot, protocol))
    return work.report("snapshot")


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_totals_are_right_to_the_byte_and_the_verdict_follows(work, name):
    assert summary(work.report(path_of(name))) == SNAPSHOTS[name]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_protocol_reads_the_same(work, protocol):
    assert summary(report_on(work, load("leak"), protocol)) == SNAPSHOTS["leak"]


def test_a_trace_that_has_lost_its_beginning_still_shows_the_leak(work):
    snapshot = load("leak")
    del snapshot["device_traces"][0][:900]
    assert summary(report_on(work, snapshot)) == SNAPSHOTS["leak"]


def test_old_snapshots_have_their_stacks_in_a_history(work):
    segments = load("leak")["segments"]
    for block in (block for segment in segments for block in segment["blocks"]):
        block["history"] = [{"addr": block.pop("address"), "frames": block.pop("frames"), "real_size": block["size"]}]
    assert summary(report_on(work, segments))[:2] == SNAPSHOTS["leak"][:2]
    assert "240 MiB  blocks from train.py:18" in work.memwhy("why", "snapshot").stdout


def test_a_setting_that_is_on_is_not_advised(work):
    snapshot = load("fragmented-oom")
    assert "expandable_segments" in problems(report_on(work, snapshot))[0]["fix"]
    snapshot["allocator_settings"]["expandable_segments"] = True
    assert "expandable_segments" not in problems(report_on(work, snapshot))[0]["fix"]


class Payload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    ("content", "message"), [({"segments": [Payload()]}, "never runs"), ({"lr": 3}, "no allocator")]
)
def test_other_pickles_are_refused_and_nothing_is_executed(work, content, message):
    (work.folder / "other").write_bytes(pickle.dumps(content))
    result = work.memwhy("report", "other")
    assert (result.returncode, message in result.stderr, (work.folder / "executed").exists()) == (2, True, False)


def test_a_damaged_snapshot_is_read_or_refused(work):
    whole, chance = pickle.dumps(load("fragmented-oom")), random.Random(1)
    for _ in range(300):
        damaged = bytearray(whole[: chance.choice([len(whole), chance.randrange(len(whole))])])
        for _ in range(3):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        (work.folder / "damaged").write_bytes(damaged)
        result = work.memwhy("report", "damaged", timeout=10)
        assert (result.returncode, result.stderr.count("\n")) in [(0, 0), (2, 1)], result.stderr


def test_an_export_suits_pytorchs_viewer(work):
    from torch.cuda import _memory_viz

    work.diagnose("import time, torch\nkept = [(torch.ones(1 << 20), time.sleep(0.03)) for _ in range(40)]")
    assert work.memwhy("export", "run.memwhy", "--format", "torch-snapshot", "-o", "run.memwhy").returncode == 2
    assert work.memwhy("export", "run.memwhy", "--format", "torch-snapshot", "-o", "out.pickle").returncode == 0
    snapshot = pickle.loads((work.folder / "out.pickle").read_bytes())
    assert all(sum(block["size"] for block in each["blocks"]) == each["total_size"] for each in snapshot["segments"])
    # A tiny tensor that happens to be sampled stands for up to 2 MiB.
    total = _memory_viz.segsum(snapshot).split("total_allocated: ")[1].split("MiB")[0]
    assert 160 <= float(total) <= 165
    assert "cudaMalloc" in _memory_viz.trace(snapshot)
    assert [each["allocated_at"]["line"] for each in problems(work.report("out.pickle"))] == [2]


def test_long_strings_numbers_and_lists_anywhere_in_the_stream_change_nothing(work):
    padding = ["x" * length for length in (0, 1023, 1025, 64_000, 200_000)]
    snapshot = {"padding": [*padding, 1 << 4000, -(1 << 40), 1.5, list(range(70_000))], **load("leak")}
    assert summary(report_on(work, snapshot)) == SNAPSHOTS["leak"]
