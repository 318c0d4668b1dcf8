"""Whoever is killed, and whenever, the recording opens with every record that was complete."""

import contextlib
import os
import random
import signal
import struct
import time
import zlib
from pathlib import Path

import pytest
from support import MEMWHY

PROGRAM = """
    import os, time
    print(os.getpid(), flush=True)
    is_worker, kept = os.fork() == 0, []
    for _ in range(60):
        kept.append([b"1" * (1 << 20)])
        time.sleep(0.02)
    is_worker and os._exit(0)
    os.wait()
"""
TICK = 11


def complete_ticks(path):
    """Counted from the bytes as docs/recording-format.md describes them, without memwhy's reader."""
    data, at, count = path.read_bytes(), 8, 0
    while at + 8 <= len(data):
        length, checksum = struct.unpack_from("<II", data, at)
        payload, at = data[at + 8 : at + 8 + length], at + 8 + length
        if len(payload) < length or zlib.crc32(payload) != checksum:
            break
        # A tick of this program is too short to be compressed. Its tag follows the stream's number.
        if payload[:2] == b"\x00\x08":
            count += payload[next(index for index in range(2, 12) if payload[index] < 128) + 1] >> 3 == TICK
    return count


def is_running(group):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, member_of, *_ = stat.read_text().rpartition(") ")[2].split()
            if int(member_of) == group and state != "Z":
                return True
    return False


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 9)) for seed in range(100)])
def test_a_kill_at_a_random_moment(work, seed):
    command = [MEMWHY, "run", "--walk-every", "0.05", "-o", "run.memwhy", work.write(PROGRAM)]
    with work.start(*command, start_new_session=True) as run:
        program = int(run.stdout.readline())
        # The later moments fall on the program's exit and on the joining of the parts.
        time.sleep(random.Random(seed).uniform(0, 1.7))
        with contextlib.suppress(ProcessLookupError):
            [lambda: os.kill(program, signal.SIGKILL), run.kill, lambda: os.killpg(run.pid, signal.SIGKILL)][seed % 3]()
    while is_running(run.pid):
        time.sleep(0.05)

    joined, parts = (complete_ticks(work.folder / "run.memwhy"), work.folder.glob("run.memwhy.parts/*.part"))
    on_disk = joined or sum(map(complete_ticks, parts))
    assert work.memwhy("dump", "run.memwhy").stdout.count(" Tick {") == on_disk > 0
    assert program in [process["pid"] for process in work.report()["processes"]]
