"""However often memwhy attaches, and whenever it is killed, the program goes on as it would have."""

import os
import random
import signal
import time
from pathlib import Path

import pytest
from support import MEMWHY, machine_lacks, require_python
from targets import LEAK, attach, has_probe, running, started, threads_of, wait_for

# Each checks its own results, and says that it is alive by touching a file.
COMMON = """
    import hashlib, os, signal, sys, threading, time
    def churn():
        items = [{"n": str(n) * 50} for n in range(2000)] + [bytearray(1 << 20)]
        return hashlib.md5(repr(items[:-1]).encode()).digest()
    expected, names = churn(), None
    def beat():
        assert churn() == expected
        open("alive", "w").close()
    print("ready", flush=True)
"""
KINDS = {
    "busy": """
    names = set(globals()), set(sys.modules)
    while True:
        beat()
        assert names == (set(globals()), set(sys.modules))
    """,
    "threaded": """
    while True:
        threads = [threading.Thread(target=beat) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """,
    "forking": """
    while True:
        if (child := os.fork()) == 0:
            beat()
            os._exit(5)
        assert os.waitpid(child, 0)[1] == 5 << 8
    """,
}
TRAINING = """
    import os, sys, torch
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Dropout(), torch.nn.Linear(256, 1))
    optimizer, step = torch.optim.Adam(model.parameters()), 0
    print("ready", flush=True)
    while not os.path.exists("stop") and step != int(os.environ.get("STEPS", -1)):
        batch = torch.randn(512, 64)
        loss = (model(batch) - batch[:, :1].sin()).square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        step += 1
        open("alive", "w").close()
    print(step, loss.item().hex())
"""


def attach_again_and_again(work, target, count, seed):
    """One in ten is killed, at any moment from its start to its end."""
    chance, took, alive = random.Random(seed), 0.1, work.folder / "alive"
    for number in range(count):
        began = time.monotonic()
        with started(work, MEMWHY, "attach", "--json", "--for", 0, "-o", f"{number}.memwhy", target.pid) as memwhy:
            if number % 10 == 5:
                # The target is stopped within the first hundredths of a second.
                time.sleep(took * chance.random() ** 3)
                memwhy.kill()
            else:
                report, complaint = memwhy.communicate(timeout=60)
                assert '"examined": true' in report, complaint + report
                took = time.monotonic() - began
        alive.unlink(missing_ok=True)
        wait_for(lambda: alive.exists() or target.poll() is not None)
        assert target.poll() is None, target.stderr.read()
        assert not {state for _, state in threads_of(target.pid)} & {"t", "T"}
    wait_for(lambda: not has_probe(target.pid))


def check(work, kind, python, count):
    with running(work, COMMON + KINDS[kind], python) as target:
        attach_again_and_again(work, target, count, seed=kind + python)
        os.killpg(target.pid, signal.SIGKILL)
        assert target.stderr.read() == ""


@pytest.mark.parametrize(("kind", "version"), list(zip(KINDS, ["3.10", "3.12", "3.14"], strict=True)))
def test_a_few_attaches_and_a_kill_do_no_harm(work, kind, version):
    check(work, kind, require_python(version), 10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_many_attaches_and_kills_do_no_harm(work, kind, python):
    check(work, kind, python, 55)


@pytest.mark.slow
def test_a_training_runs_loss_is_the_same_to_the_bit(work):
    with running(work, TRAINING) as target:
        attach_again_and_again(work, target, 30, seed=0)
        (work.folder / "stop").touch()
        observed = target.stdout.read()
    (work.folder / "stop").unlink()
    with running(work, TRAINING, env={"STEPS": observed.split()[0]}) as bare:
        assert bare.stdout.read() == observed


def test_the_probe_leaves_and_clears_up_when_memwhy_is_killed(work):
    with running(work, LEAK) as target:
        with started(work, MEMWHY, "attach", target.pid) as memwhy:
            wait_for(lambda: has_probe(target.pid))
            (landing,) = Path(f"/tmp/memwhy-{os.geteuid()}").glob(f"{memwhy.pid}-*")
        wait_for(lambda: not has_probe(target.pid) and not landing.exists())
        assert target.poll() is None


def test_every_error_from_a_signal_handler_reaches_the_program(work, python):
    source = """
        import os, signal
        raised = caught = 0
        def handler(number, frame):
            global raised
            raised += 1
            raise TimeoutError
        def wait():  # On 3.13 a `try` does not cover the jump back of a loop that stands in it.
            while raised == caught:
                pass
        signal.signal(signal.SIGALRM, handler)
        print("ready", flush=True)
        while not os.access("stop", os.F_OK):
            try:
                signal.setitimer(signal.ITIMER_REAL, 2e-4)
                wait()
                break
            except TimeoutError:
                caught += 1
        print(raised - caught)
    """
    with running(work, source, python) as target:
        assert attach(work, target.pid, 0)["processes"][0]["examined"]
        (work.folder / "stop").touch()
        assert (target.stdout.read(), target.stderr.read(), target.wait()) == ("0\n", "", 0)


WAIT = """
    import gc, os, sys, time
    def wait():
        os.write(1, b"ready\\n")
        while not os.access("stop", os.F_OK):
            time.sleep(0.01)
"""
HOSTS = {
    "at its recursion limit": """
    def descend():
        try:
            descend()
        except RecursionError:
            wait()
    descend()
    """,
    "with a tracer that allows no other code": """
    def trace(frame, event, argument):
        assert frame.f_code.co_filename == __file__
    sys.settrace(trace), sys.setprofile(trace)
    wait()
    sys.settrace(None), sys.setprofile(None)
    """,
    "whose finalizers need its own thread": """
    import _thread
    class Cycle:
        def __del__(self, main=_thread.get_ident(), ident=_thread.get_ident):
            assert ident() == main
    gc.collect()
    cycle = Cycle()
    cycle.own = cycle
    del cycle
    gc.set_threshold(20)
    wait()
    assert gc.isenabled()
    """,
}


@pytest.mark.parametrize("version", ["3.10", "3.14"])
@pytest.mark.parametrize("host", HOSTS)
def test_a_program_is_entered_and_goes_on(work, host, version):
    with running(work, WAIT + HOSTS[host], require_python(version)) as target:
        assert attach(work, target.pid, 0)["processes"][0]["examined"]
        (work.folder / "stop").touch()
        assert (target.stderr.read(), target.wait()) == ("", 0)


@pytest.mark.parametrize(
    ("event", "error"),
    [("compile", "RuntimeError"), ("exec", "SystemExit"), ("open", "OSError"), ("import", "KeyboardInterrupt")],
)
def test_an_audit_hook_refuses_memwhy_and_the_program_goes_on(work, event, error):
    source = f"""
    def audit(event, _):
        if event == {event!r} or event == "sys._getframe":
            raise {error}("not allowed")
    sys.addaudithook(audit)
    wait()
    """
    with running(work, WAIT + source) as target:
        result = work.memwhy("attach", "--for", 30, target.pid)
        (work.folder / "stop").touch()
        assert (target.stderr.read(), target.wait()) == ("", 0)
    assert (result.returncode, "an audit hook" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    "way", ["os.execvp('sleep', ['sleep', '100'])", "os.kill(os.getpid(), 19)"], ids=["exec", "stop"]
)
def test_memwhy_does_not_wait_for_a_probe_that_cannot_answer(work, way):
    with running(work, f"{WAIT}    wait()\n    {way}") as target, started(work, MEMWHY, "attach", target.pid) as memwhy:
        assert any("Following" in line for line in iter(memwhy.stderr.readline, ""))
        (work.folder / "stop").touch()
        wait_for(lambda: not has_probe(target.pid) or ("memwhy", "T") in threads_of(target.pid))
        memwhy.send_signal(signal.SIGINT)
        assert memwhy.wait(15) == 0


def test_a_folder_that_a_third_user_has_made_is_not_used(work):
    if os.geteuid() != 0:
        machine_lacks("root")
    squat = 'text=$(cat program.py) && mount -t tmpfs none /tmp && cd /tmp && echo "$text" > program.py'
    squat += ' && install -d -o 65534 -m 777 memwhy-0 && exec "$@"'
    with running(work, LEAK, "/usr/bin/python3", ["unshare", "-m", "sh", "-c", squat, "sh"]) as target:
        assert "store.items" in work.memwhy("attach", "--for", 0, target.pid).stdout
        assert " /var/tmp/memwhy-0/" in Path(f"/proc/{target.pid}/maps").read_text()
        assert not list(Path(f"/proc/{target.pid}/root/tmp/memwhy-0").iterdir())


def test_glibc_is_single_threaded_again_afterwards_and_threads_still_work(work):
    source = """
        import concurrent.futures, ctypes, os, time, zlib
        is_alone = ctypes.c_bool.in_dll(ctypes.CDLL(None), "__libc_single_threaded")
        print("ready", flush=True)
        while is_alone.value:
            time.sleep(0.01)
        while not is_alone.value:
            time.sleep(0.01)
        threads = len(os.listdir("/proc/self/task"))
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            sizes = set(pool.map(lambda _: len(zlib.decompress(zlib.compress(bytes(50_000)))), range(2000)))
        print(threads, is_alone.value, sizes)
    """
    with running(work, source) as program:
        attach(work, program.pid, 1)
        assert program.communicate(timeout=60)[0] == "1 False {50000}\n"
