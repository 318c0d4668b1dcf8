"""The program does the same under memwhy as without it."""

import os
import pty
import re
import shutil
import sys

import pytest
from support import ENVIRONMENT, MEMWHY, problems, require_python


def test_arguments_paths_input_and_tracebacks_are_the_same(work, python):
    source = """
        import sys, threading, time
        print(sys.argv, sys.path, __name__, __file__, sorted(sys.modules.keys() - {"atexit"}), sys.stdin.read())
        time.sleep(0.2)
        print(threading.enumerate()[1:], len(sys._current_frames()), sys.gettrace(), sys.getprofile())
        def fail():
            raise KeyError("missing")
        fail()
    """
    bare = work.assert_unchanged(source, "-o", "--", "--quiet", "-m", "two words", python=python, input="typed")
    assert "KeyError" in bare.stderr
    assert "typed" in bare.stdout


@pytest.mark.parametrize("ending", ["sys.exit(7)", "os._exit(9)", "os.abort()", "os.kill(os.getpid(), 15)"])
def test_it_exits_as_the_program_did(work, ending):
    assert work.assert_unchanged(f"import os, sys, time; time.sleep(0.5); {ending}").returncode != 0


def test_no_thread_runs_on_after_a_sudden_exit(work):
    source = """
        import os, threading, time
        rows = [[number] for number in range(1_000_000)]
        def watchdog():
            time.sleep(0.5)
            leaving.set()
            os._exit(1)
        leaving = threading.Event()
        threading.Thread(target=watchdog, daemon=True).start()
        leaving.wait()
        time.sleep(0.01)
        print("ran on", flush=True)
    """
    assert work.assert_unchanged(source).returncode == 1


def test_a_module_and_a_command_run_as_typed(work):
    work.write("import sys; print(sys.argv[1:], sys.path[0])", "pkg/tool.py")
    expected = work.call(sys.executable, "-m", "pkg.tool", "-q").stdout
    assert work.run("-m", "pkg.tool", "-q").stdout == expected
    assert work.run("--", "sh", "-c", "python -m pkg.tool -q").stdout == expected
    assert any(process["examined"] for process in work.report()["processes"])


def test_the_programs_own_sitecustomize_still_runs(work):
    work.write("print('customized')", "extra/sitecustomize.py")
    source = "import sys; print(sys.modules['sitecustomize'].__file__, sys.path)"
    assert "customized" in work.assert_unchanged(source, env={"PYTHONPATH": "extra"}).stdout


def test_signal_masks_and_descriptors_are_the_same(work):
    source = """
        import os, signal, threading
        print(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]), [signal.getsignal(n) for n in range(1, 32)])
        print(os.open(os.devnull, os.O_RDONLY))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        print(signal.sigwait([signal.SIGUSR1]))
    """
    assert work.assert_unchanged(source, walk_every=60).returncode == 0


def test_the_terminal_is_the_programs_and_ctrl_c_arrives_once(work):
    script = work.write("""
        import os, signal, time
        count = []
        signal.signal(signal.SIGINT, lambda *_: count.append(1))
        print("tty", all(map(os.isatty, (0, 1, 2))), os.tcgetpgrp(0) == os.getpgrp(), input("name? "), flush=True)
        time.sleep(1.5)
        print("interrupts", len(count))
    """)
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(work.folder)
        os.execve(MEMWHY, [MEMWHY, "run", "-o", "run.memwhy", script], ENVIRONMENT)
    seen = b""
    for awaited, typed in [(b"name? ", b"Ada\n"), (b"tty True True Ada", b"\x03"), (b"memwhy why", b"")]:
        while awaited not in seen:
            seen += os.read(terminal, 4096)
        os.write(terminal, typed)
    assert os.waitpid(pid, 0)[1] == 0
    assert b"interrupts 1" in seen
    work.assert_walked()


def test_none_of_the_users_code_is_run_and_no_garbage_is_collected(work, python):
    source = """
        import gc, sys, time
        calls = []
        def spy(name):
            return lambda *arguments: calls.append(name)
        class Meta(type):
            __getattribute__ = lambda cls, name: (calls.append(name), type.__getattribute__(cls, name))[1]
        class Nosy(dict, metaclass=Meta):
            __repr__, __sizeof__, __len__, __iter__, __getattr__ = map(spy, range(5))
            __eq__, __hash__ = lambda *_: calls.append("eq"), lambda _: calls.append("hash") or 1
        nosy = Nosy(data=b"1" * (64 << 20))
        keyed, sys.modules["nosy"] = {nosy: nosy}, nosy
        gc.collect()
        gc.callbacks.append(spy("gc"))
        sys.addaudithook(lambda event, _: calls.append(event) if event != "time.sleep" else None)
        calls.clear()
        time.sleep(1)
        print(calls, "torch" in sys.modules)
    """
    assert work.assert_unchanged(source, python=python).stdout == "[] False\n"
    assert work.walks() > 3


def test_a_local_dies_at_once_even_under_a_tracer(work, python):
    """`f_locals` and frame objects would keep it alive."""
    source = """
        import sys, time, weakref
        class Big:
            pass
        def step():
            value, count = Big(), 0
            alive = weakref.ref(value)
            time.sleep(0.1)
            count += 1
            del value
            return alive() is None, count
        print([step() for _ in range(4)])
        sys.settrace(lambda *_: None)
        print([step()[1] for _ in range(4)])
    """
    assert "(False" not in work.assert_unchanged(source, python=python).stdout


def test_a_tuple_under_construction_is_left_alone(work, python):
    """A list from `gc.get_objects()` would give it a second reference, and its resize would raise SystemError."""
    source = """
        import time
        def slowly():
            for number in range(60):
                time.sleep(0.01)
                yield [number]
        print(len(tuple(slowly())))
    """
    assert work.assert_unchanged(source, python=python).stdout == "60\n"


def test_forking_gives_no_warning_about_threads(work, python):
    source = """
        import logging, os, subprocess, threading, time, warnings
        warnings.simplefilter("always")
        for number in range(30):
            pid = os.fork()
            if pid == 0:
                time.sleep(0.01)
                os._exit(number)
            assert os.waitpid(pid, 0)[1] >> 8 == number
        def count_threads():
            print(len(os.listdir("/proc/self/task")), flush=True)
        subprocess.run(["true"], preexec_fn=count_threads)
    """
    bare = work.assert_unchanged(source, python=python)
    assert (bare.stdout, bare.stderr) == ("1\n", "")


@pytest.mark.parametrize("version", ["2.7", "3.7", "3.9"])
def test_an_old_python_runs_and_gets_the_outside_ledger(work, version):
    source = "import sys, time\ndata = b'1' * (64 << 20)\ntime.sleep(1)\nprint(sys.path)\n"
    work.assert_unchanged(source, python=require_python(version), walked=False)
    report = work.report()
    assert [caveat for caveat in report["caveats"] if f"Python {version} is too old" in caveat]
    assert report["processes"][0]["ledgers"][0]["total_bytes"] > 64 << 20
    assert "no verdict" in work.memwhy("report", "run.memwhy").stdout


TRACED = """
    import time
    def collect(kept):
        for _ in range(50):
            kept.append(b"1" * (2 << 20))
            time.sleep(0.03)
    kept = []
    collect(kept)
"""


def test_coverage_measures_the_same_lines_and_the_leak_is_still_named(work):
    pytest.importorskip("coverage")
    script = work.write(TRACED)
    assert work.run("--walk-every", "0.1", "-m", "coverage", "run", "--branch", script).returncode == 0
    assert [finding["holder"] for finding in problems(work.report())] == ["kept[*]"]
    observed = work.call("coverage", "report").stdout
    work.call("coverage", "run", "--branch", script)
    assert observed == work.call("coverage", "report").stdout != ""


def test_pdb_steps_and_changes_a_local_during_walks(work, python):
    commands = "break 5\ncontinue\nnext\n!_ = 'changed'\np _, len(kept)\nclear 1\nreturn\np len(kept)\nquit\n"
    bare = work.call(python, "-m", "pdb", work.write(TRACED), input=commands)
    observed = work.run("--python", python, "--walk-every", "0", "-m", "pdb", "program.py", input=commands)
    assert (observed.stdout, observed.stderr, observed.returncode) == (bare.stdout, bare.stderr, bare.returncode)
    assert "('changed', 1)" in observed.stdout
    work.assert_walked()


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_the_program_and_lets_it_go_on(work):
    commands = ["set breakpoint pending on", "break getloadavg", "run", "backtrace 1", "continue"]
    script = work.write(TRACED + "    import os; os.getloadavg(); print('went on')")
    result = work.run("--", "gdb", "-batch", "-nx", *(f"-ex={each}" for each in commands), "--args", "python", script)
    assert re.search(r"(?s)#0 .*getloadavg.*went on.*exited normally", result.stdout), result.stdout
    assert [finding["holder"] for finding in problems(work.report())] == ["kept[*]"]
