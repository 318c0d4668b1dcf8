"""However the program ends, the verdict is there."""

import os
import signal
import time
import uuid
from pathlib import Path

import pytest
from support import MEMWHY, MIB, problems

LEAK = """
    import os, sys, time
    def serve():
        kept = []
        for step in range(2000):
            kept.append(b"1" * (2 << 20))
            time.sleep(0.02)
            if step == 80:
                print(os.getpid(), flush=True)
                exec(sys.argv[1])
    serve()
"""


def assert_leak_named(report):
    (finding,) = problems(report)
    assert (finding["cause"], finding["holder"]) == ("growing-holder", "serve().kept[*]")
    assert finding["bytes"] > 120 * MIB


@pytest.mark.parametrize(
    ("ending", "exit_code", "outcome"),
    [
        ("raise KeyError", 1, (1, None)),
        ("sys.exit(4)", 4, (4, None)),
        ("os._exit(5)", 5, (5, None)),
        ("os.kill(os.getpid(), 9)", 137, (None, 9)),
        ("os.kill(os.getpid(), 11)", 139, (None, 11)),
    ],
)
def test_a_program_that_ends_itself(work, ending, exit_code, outcome):
    result = work.memwhy("run", "-o", "run.memwhy", work.write(LEAK), ending)
    report = work.report()
    assert result.returncode == exit_code
    assert "problem[growing-holder]" in result.stderr
    assert [report["outcome"][key] for key in ("exit_code", "signal", "out_of_memory")] == [*outcome, None]
    assert_leak_named(report)


def test_a_sudden_exit_waits_for_the_look_under_way(work):
    source = """
        import gc, os, time
        gc.disable()
        rows = [[] for _ in range(3_000_000)]
        time.sleep(2)
        open(os.environ["MEMWHY_PARTS"] + "/walk.request", "w").close()
        deadline, last = time.monotonic() + 5, time.monotonic()
        while (now := time.monotonic()) - last < 0.05 and now < deadline:
            last = now
        # The walk's pause has just ended. A rival for the core draws out the rest of it, as a busy machine would.
        os.sched_setaffinity(0, [core := min(os.sched_getaffinity(0))])
        for thread in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
            os.sched_setaffinity(thread, [core])
            os.setpriority(os.PRIO_PROCESS, thread, 19)
        os.system("timeout 1.5 sh -c 'while :; do :; done' &")
        latest = b"1" * (100 << 20)
        os._exit(0)
    """
    assert work.run(work.write(source)).returncode == 0
    assert "latest" in work.memwhy("why", "run.memwhy").stdout


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_memwhy_or_its_group_ends_the_program(work, send, number):
    with work.start(MEMWHY, "run", "-o", "run.memwhy", work.write(LEAK), "", start_new_session=True) as run:
        run.stdout.readline()
        send(run.pid, number)
        stderr = run.communicate(timeout=30)[1]
    assert (run.returncode, stderr.count("KeyboardInterrupt")) == (128 + number, number == signal.SIGINT)
    assert_leak_named(work.report())


def test_a_recording_can_be_read_while_it_is_written_and_after_everything_is_killed(work):
    with work.start(MEMWHY, "run", "-o", "run.memwhy", work.write(LEAK), "", start_new_session=True) as run:
        run.stdout.readline()
        assert_leak_named(work.report())
        os.killpg(run.pid, signal.SIGKILL)
    report = work.report()
    assert_leak_named(report)
    assert (report["outcome"]["finished"], report["outcome"]["exit_code"]) == (False, None)


def test_the_program_outlives_the_supervisor(work):
    with work.start(MEMWHY, "run", work.write(LEAK), "time.sleep(0.5); print('survived'); sys.exit()") as run:
        run.stdout.readline()
        run.kill()
        assert run.stdout.read() == "survived\n"


@pytest.fixture
def limited():
    """The start of a command that runs in a new cgroup with 400 MiB, below this process's own."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("memory", ""):
            continue
        cgroup = Path(f"/sys/fs/cgroup/{controllers}{path}") / f"memwhy-test-{uuid.uuid4().hex}"
        limits = {"memory.limit_in_bytes": 400 * MIB, "memory.swappiness": 0}
        limits = limits if controllers else {"memory.max": 400 * MIB, "memory.swap.max": 0}
        try:
            if (cgroup.parent / "cgroup.procs").exists():
                cgroup.mkdir()
                for name, value in limits.items():
                    (cgroup / name).write_text(str(value))
                break
        except OSError:
            if cgroup.exists():
                cgroup.rmdir()
    else:
        pytest.skip("no memory cgroup can be made here")
    yield ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh"]
    while (cgroup / "cgroup.procs").read_text():
        time.sleep(0.1)
    cgroup.rmdir()


@pytest.mark.parametrize("memwhy_is_inside", [True, False])
def test_a_kill_for_memory_is_reported_with_the_limit(work, limited, memwhy_is_inside):
    run, program = [MEMWHY, "run", "-o", "run.memwhy", "--"], ["python", work.write(LEAK), ""]
    result = work.call(*(limited + run if memwhy_is_inside else run + limited), *program)
    report = work.report()
    assert result.returncode == 137
    assert "out-of-memory killer" in result.stderr
    assert (report["outcome"]["out_of_memory"], report["outcome"]["signal"]) == ("host", 9)
    assert report["outcome"]["limit"] == {"kind": "cgroup", "bytes": 400 * MIB}
    assert_leak_named(report)


def test_a_kill_with_no_leak_is_a_peak(work, limited):
    source = """
        import time, numpy as np
        table = np.ones(100 << 20, dtype=np.uint8)
        time.sleep(1)
        wide = table.astype(np.float64)
    """
    assert work.call(*limited, MEMWHY, "run", "-o", "run.memwhy", work.write(source)).returncode == 137
    (finding,) = problems(work.report())
    assert (finding["cause"], finding["allocated_at"]["line"]) == ("peak", 4)


def test_a_refused_allocation_is_out_of_memory_too(work):
    script = work.write("import resource; resource.setrlimit(resource.RLIMIT_AS, (500 << 20,) * 2)\nif 1:" + LEAK)
    result = work.run(script, "")
    assert result.stderr.endswith("MemoryError\n")
    assert work.report()["outcome"]["out_of_memory"] == "host"
    assert_leak_named(work.report())
