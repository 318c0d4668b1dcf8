"""A server is walked in a copy of its process, which neither holds it up nor shows."""

import re

import pytest
from support import assert_explained, ledger, mib_of, problems

SERVER = """
    import gc, os, signal, socket, sys, time
    gc.disable()
    listener, objects, kept = socket.create_server(("127.0.0.1", 0)), [[n] for n in range(1_000_000)], []
    def copies():
        found = []
        for task in os.listdir("/proc/self/task"):
            try:
                found += open(f"/proc/self/task/{{task}}/children").read().split()
            except OSError:
                pass
        return [int(pid) for pid in found]
    seen = []
    {before}
    for tick in range(500):
        time.sleep(0.005)
        kept.append(bytearray(b"x") * 300_000)
        {each}
    {after}
    print(seen)
"""
OFTEN = ("--walk-every", 0.3)


def serve(work, before="", each="", after=""):
    result = work.run(*OFTEN, work.write(SERVER.format(before=before, each=each, after=after)))
    assert result.returncode == 0, result.stderr
    report = work.report()
    assert [finding["holder"] for finding in problems(report)] == ["kept[*]"]
    return result.stdout, report


def paused_shares(work):
    """Of each walk of the large heap but the one at exit."""
    walks = zip(*map(work.of_looks, ("pause", "duration", "objects")), strict=True)
    return [pause / duration for pause, duration, objects in walks if objects > 1e6][:-1]


def test_the_program_sees_no_child_no_signal_and_no_fork(work):
    before = "signal.signal(signal.SIGCHLD, lambda *_: seen.append('signal')); os.register_at_fork(before=lambda: seen.append(0))"
    each = """
        try:
            seen.append(os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            pass
        copies() and not seen and seen.append("copied")"""
    printed, report = serve(work, before, each)
    assert printed == "['copied']\n"
    assert min(paused_shares(work)) < 0.25
    assert len(report["processes"]) == 1


def test_the_ledger_from_a_copy_is_whole(work):
    before = "import mmap; shared = mmap.mmap(-1, 64 << 20); shared.write(bytes(64 << 20))"
    before += "; zeros = bytes(256 << 20); zeros[::4096]"
    work.run(*OFTEN, work.write(SERVER.format(before=before, each="", after="time.sleep(3); os.kill(os.getpid(), 9)")))
    found = ledger(work.report())
    assert_explained(found)
    assert mib_of(found, "shared-memory") == pytest.approx(64, abs=1)
    assert found["total_bytes"] < 400 << 20
    assert min(paused_shares(work)) < 0.25


def test_a_pipe_ends_when_the_program_closes_it(work):
    each = """
        ours, theirs = os.pipe()
        time.sleep(0.002)
        os.close(theirs)
        began = time.monotonic()
        os.read(ours, 1), os.close(ours)
        time.monotonic() - began > 0.2 and copies() and seen.append("waited")"""
    assert serve(work, each=each)[0] == "[]\n"


def test_a_copy_that_is_killed_gives_way_to_a_pause(work):
    each = """
        for pid in copies():
            seen = ["killed"]
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass"""
    assert serve(work, each=each)[0] == "['killed']\n"
    assert len(paused_shares(work)) > 0


def test_with_little_headroom_no_copy_is_made(work):
    before = (
        "import resource; weights = bytearray(b'x') * (600 << 20); used = int(open('/proc/self/statm').read().split()[0]) << 12;"
        "resource.setrlimit(resource.RLIMIT_AS, (used + (800 << 20), -1)); time.sleep(3)"
    )
    assert serve(work, before, "seen += copies()")[0] == "[]\n"
    assert len(paused_shares(work)) > 1


def test_the_history_goes_on_while_a_copy_is_walked(work):
    serve(work, "more = [[n] for n in range(3_000_000)]")
    dump = re.sub(r"\s", "", work.memwhy("dump", "run.memwhy").stdout)
    ticks = [float(time) for time in re.findall(r"Tick\{time:([\d.]+)", dump)]
    walks = [
        map(float, each)
        for each in re.findall(r"Look\{time:([\d.]+),reason:\w+,pause:([\d.]+).*?duration:([\d.]+)", dump)
    ]
    in_copies = [(time, time + duration) for time, pause, duration in walks if 4 * pause < duration > 0.3]
    assert in_copies
    assert all(any(start < tick < end for tick in ticks) for start, end in in_copies)


def test_pages_that_another_process_shares_are_not_taken_for_read(work):
    source = """
        import os, time
        kept = []
        for step in range(160):
            kept.append(bytearray(b"x") * (1 << 20))
            if step % 4 == 0 and not os.fork():
                time.sleep(0.3)
                os._exit(0)
            time.sleep(0.01)
    """
    assert "kept[*]" in [finding["holder"] for finding in problems(work.diagnose(source))]
