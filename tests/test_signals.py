"""Signals and the terminal reach the program as they would without memwhy."""

import os
import pty
import select
import signal
import time
from pathlib import Path

import pytest
from support import ENVIRONMENT, MEMWHY

WATCH = f"{MEMWHY} run --quiet -o run.memwhy"
COUNTING = """
    import signal, sys, time
    seen = []
    signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
    print("ready", flush=True)
    deadline = time.monotonic() + 10
    while not seen and time.monotonic() < deadline:
        time.sleep(0.02)
    time.sleep(0.2)
    print(len(seen))
"""
SIGNALS = ["SIGALRM", "SIGXCPU", "SIGABRT", "SIGSEGV", "SIGPIPE", "SIGRTMIN", "SIGWINCH", "SIGTSTP", "SIGCONT"]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("name", SIGNALS)
def test_any_signal_arrives_once(work, name, send):
    number = getattr(signal, name)
    with work.start(*WATCH.split(), work.write(COUNTING), int(number), start_new_session=True) as run:
        run.stdout.readline()
        send(run.pid, number)
        assert (run.communicate(timeout=30)[0], run.returncode) == ("1\n", 0)
    work.assert_walked()


def test_a_signal_to_the_programs_parent_goes_to_memwhys(work):
    script = work.write(
        "import os, signal, time; os.kill(os.getppid(), signal.SIGUSR1); time.sleep(0.5); print('lived')"
    )
    assert work.call("bash", "-c", f"trap 'echo told' USR1; {WATCH} {script}; true").stdout == "lived\ntold\n"
    work.assert_walked()


@pytest.mark.parametrize("first", ["pass", "import os; os.setpgrp()"])
def test_a_signal_to_each_process_that_names_the_script_arrives_once(work, first):
    script = work.write(f"{first}; import time; time.sleep(0.4)\nif 1:{COUNTING}")
    with work.start(*WATCH.split(), script, int(signal.SIGTERM), start_new_session=True) as run:
        run.stdout.readline()
        for pid in [run.pid, *map(int, Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split())]:
            if script in Path(f"/proc/{pid}/cmdline").read_text():
                os.kill(pid, signal.SIGTERM)
        assert (run.communicate(timeout=30)[0], run.returncode) == ("1\n", 0)


def test_a_launcher_that_ignores_sigchld_changes_neither_the_exit_code_nor_what_is_inherited(work):
    script = work.write("import signal; print(signal.getsignal(signal.SIGCHLD).name); raise SystemExit(7)")
    result = work.run(script, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert (result.returncode, result.stdout) == (7, "SIG_IGN\n")
    work.assert_walked()


def test_ctrl_c_ends_a_shells_loop_of_runs(work):
    script = work.write("import time; print('ready', flush=True); time.sleep(5)")
    with work.start("bash", "-c", f"for rate in 1 2; do {WATCH} {script}; done", start_new_session=True) as shell:
        shell.stdout.readline()
        os.killpg(shell.pid, signal.SIGINT)
        assert (shell.communicate(timeout=30)[0], shell.returncode) == ("", -signal.SIGINT)
    work.assert_walked()


@pytest.fixture
def converse(work):
    """Types each text into an interactive shell, and waits for the answer that follows it."""
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(work.folder)
        os.execvpe("bash", ["bash", "--norc", "-i"], ENVIRONMENT | {"HISTFILE": os.devnull, "PS1": "prompt> "})

    def exchange(*texts):
        for typed, awaited in zip(texts[::2], texts[1::2], strict=True):
            os.write(terminal, typed.encode())
            shown, deadline = b"", time.monotonic() + 20
            while awaited.encode() not in shown:
                assert select.select([terminal], [], [], max(deadline - time.monotonic(), 0))[0], shown
                shown += os.read(terminal, 4096)

    exchange("", "prompt> ")
    yield exchange
    os.close(terminal)
    os.waitpid(pid, 0)


def test_ctrl_c_reaches_a_program_under_timeout(work, converse):
    script = work.write("import time; time.sleep(0.3); print('READY', flush=True); time.sleep(30)")
    converse(
        f"{WATCH} -- timeout 60 python {script}\n", "READY", "\x03", "KeyboardInterrupt", "echo $((6 * 7))\n", "42"
    )
    work.assert_walked()


@pytest.mark.parametrize("first", ["pass", "os.setpgrp()"])
def test_a_program_reads_the_terminal_and_is_suspended_and_resumed(work, converse, first):
    script = work.write(f"import os; {first}; print('READY', flush=True); print(input() * 2); print(input() * 3)")
    converse(f"{WATCH} {script}\n", "READY", "ab\n", "abab", "\x1a", "Stopped", "fg\n", script, "c\n", "ccc")
    converse("echo $((6 * 7 + $?))\n", "42")
    work.assert_walked()
