"""`export --format perfetto`, read back with Perfetto's own schema."""

from collections import defaultdict

import pytest
from support import TESTS, ledger

protos = pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2")
RECORDING = TESTS / "recordings/cuda_out_of_memory.memwhy"


def export(work, *arguments):
    """The events of each track, with their seconds, by the names of the track's ancestors and its own."""
    result = work.memwhy("export", *arguments, "--format", "perfetto", "-o", "out.pftrace")
    assert (result.returncode, result.stderr) == (0, "")
    trace = protos.Trace.FromString((work.folder / "out.pftrace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    paths, tracks = {0: ()}, defaultdict(list)
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            paths[track.uuid] = (*paths[track.parent_uuid], track.name or track.process.pid)
            unit = "UNIT_COUNT" if track.name == "steps" else "UNIT_SIZE_BYTES"
            assert not track.HasField("counter") or track.counter.unit == getattr(protos.CounterDescriptor, unit)
        else:
            # Perfetto drops an event that lacks these, and a zero must not count as lacking.
            event = packet.track_event
            assert packet.HasField("timestamp")
            assert event.HasField("counter_value") == (event.type == protos.TrackEvent.TYPE_COUNTER)
            tracks[paths[packet.track_event.track_uuid]].append((packet.timestamp / 1e9, packet.track_event))
    return tracks


def test_the_trace_has_the_counters_walks_findings_and_death(work):
    tracks, report = export(work, RECORDING), work.report(RECORDING)
    pid, last, finding = report["processes"][0]["pid"], ledger(report, "cuda:0"), report["findings"][0]

    at_failure = {
        path[2]: [event.counter_value for seconds, event in events if seconds <= last["seconds"] + 1e-3][-1]
        for path, events in tracks.items()
        if path[1] == "cuda:0 ledger at the latest reading"
    }
    assert at_failure.pop("total") == sum(at_failure.values()) == last["total_bytes"]
    leak = tracks[pid, "cuda:0 allocated, by line", f"cuda_out_of_memory.py:{finding['allocated_at']['line']}"]
    assert max(event.counter_value for _, event in leak) == pytest.approx(finding["bytes"], rel=0.1)
    assert len(tracks[pid, "host resident"]) > 10

    ((died, death),) = tracks[pid, "death"]
    assert death.name.startswith("out of memory: failed allocation of")
    assert died == pytest.approx(last["seconds"], abs=0.2)
    walks = [event.type for _, event in tracks[pid, "heap walks"]]
    assert walks == [protos.TrackEvent.TYPE_SLICE_BEGIN, protos.TrackEvent.TYPE_SLICE_END] * (len(walks) // 2 or 1)
    (_, event) = tracks[pid, "findings"][0]
    assert event.name == f"problem[retained-graph]: {finding['summary']}"
    assert {each.name: each.string_value for each in event.debug_annotations}["held by"] == finding["holder"]


def test_marks_of_every_process_or_of_one(work):
    source = """
        import memwhy, os, time
        child = os.fork()
        memwhy.mark("parent é" if child else "child")
        kept = bytearray(b"x") * (64 << 20)
        time.sleep(1.2)
        child and os.wait()
        """
    assert work.run("--walk-every", 0.3, work.write(source)).returncode == 0
    marks = {events[0][1].name: path[0] for path, events in export(work, "run.memwhy").items() if path[1] == "marks"}
    assert set(marks) == {"parent é", "child"}
    assert {path[0] for path in export(work, "run.memwhy", "--pid", marks["child"])} == {marks["child"]}
    refused = work.memwhy("export", "run.memwhy", "--format", "perfetto", "-o", "out", "--pid", 0)
    assert refused.returncode == 2
    assert "no such process" in refused.stderr


def test_a_snapshot_has_its_lines(work):
    assert (1, "cuda:0 allocated, by line", "train.py:18") in export(work, TESTS / "snapshots/leak.pickle.gz")


def test_a_training_loop_has_its_steps(work):
    tracks = export(work, TESTS / "recordings/gpu/cuda_batch_too_large.memwhy")
    (steps,) = (events for path, events in tracks.items() if path[1] == "steps")
    assert steps[-1][1].counter_value == 40


def test_a_trace_is_replaced_whatever_its_name(work):
    for _ in range(2):
        assert work.memwhy("export", RECORDING, "--format", "perfetto", "-o", "trace").returncode == 0
