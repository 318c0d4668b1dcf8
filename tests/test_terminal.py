"""The live view in a real terminal, and the manners of every command."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import pytest
from support import MEMWHY, TESTS
from test_endings import LEAK, limited  # noqa: F401

JOB = """
    import os, subprocess, sys, time
    if "RANK" not in os.environ:
        ranks = [subprocess.Popen([sys.executable, sys.argv[0]], env={**os.environ, "RANK": rank}) for rank in "01"]
        sys.exit(max(rank.wait() for rank in ranks))
    kept, late = [], []
    while not os.path.exists("stop"):
        if os.environ["RANK"] == "1" and len(kept) < 1000:
            kept.append(b"1" * (1 << 20))
        if os.path.exists("more") and not late:
            late.append(b"2" * (9 << 20))
            open("made", "w").close()
        time.sleep(0.02)
"""
HOSTILE = "job\x1b]2;owned\x07\x1b[2J.py"
SNAPSHOT = TESTS / "snapshots/leak.pickle.gz"


def wait_until(test, describe=lambda: None):
    deadline = time.monotonic() + 30
    while not test():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)


class Terminal:
    """A shell in a tmux server of its own."""

    def __init__(self, work, socket):
        self.work, self.socket = work, socket
        self.tmux("new-session", "-d", "-x", 100, "-y", 45, "env -u NO_COLOR PS1='$ ' sh")

    def tmux(self, *arguments):
        return self.work.call("tmux", "-u", "-f", "/dev/null", "-S", self.socket, *arguments, check=True).stdout

    def type(self, line):
        self.tmux("send-keys", f"clear; {line}; echo status=$?", "Enter")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def expect(self, *texts):
        wait_until(lambda: all(text in self.screen() for text in texts), self.screen)

    def ask(self, variable):
        return self.tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def foreground(self):
        shell = self.ask("pane_pid")
        with open(f"/proc/{shell}/stat") as stat:
            return int(stat.read().split()[7])

    def assert_restored(self, status):
        self.expect(f"status={status}")
        assert (self.ask("alternate_on"), self.ask("cursor_flag")) == ("0", "1")
        assert "-icanon" not in self.work.call("stty", "-a", "-F", self.ask("pane_tty")).stdout


@pytest.fixture
def terminal(work):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    with tempfile.TemporaryDirectory() as short:
        terminal = Terminal(work, f"{short}/socket")
        yield terminal
        terminal.tmux("kill-server")


@pytest.fixture
def job(work):
    with work.start(MEMWHY, "run", "-q", "-o", "run.memwhy", work.write(JOB, HOSTILE)) as run:
        wait_until(lambda: len(list(work.folder.glob("*.parts/*.part"))) == 3)
        yield run
        (work.folder / "stop").touch()


@pytest.fixture
def finished(work):
    work.run(work.write(LEAK), "sys.exit()")


def test_the_live_view_follows_a_job_to_its_end(work, job, terminal):
    terminal.type(f"{MEMWHY} top run.memwhy")
    terminal.expect("problem[growing-holder]", "kept[*]", "rank 1 only", "time left", "growers", "python-objects", "█")
    assert "job\\u{1b}]2;owned\\u{7}\\u{1b}[2J.py:8" in terminal.screen()
    assert terminal.ask("pane_title") != "owned"
    assert "\x1b[38;5;" in terminal.screen("-e")

    terminal.tmux("send-keys", "BTab")
    wait_until(lambda: any(line.startswith(">") and "rank 0" in line for line in terminal.screen().splitlines()))
    terminal.tmux("send-keys", "w")
    terminal.expect("The walk is in.")

    for width, height in [(3, 2), (160, 30), (36, 12)]:
        terminal.tmux("resize-window", "-x", width, "-y", height)
        time.sleep(0.2)
    terminal.expect("problem[growing-holder]")
    terminal.tmux("send-keys", "End")
    wait_until(lambda: "problem[" not in terminal.screen(), terminal.screen)
    terminal.tmux("resize-window", "-x", 120, "-y", 45)
    (work.folder / "stop").touch()
    terminal.expect("exited with 0")
    terminal.tmux("send-keys", "q")
    terminal.assert_restored(0)


def test_a_walk_on_request_shows_what_is_there_now(work, job):
    (work.folder / "more").touch()
    wait_until((work.folder / "made").exists)
    walked = work.memwhy("walk", "run.memwhy")
    assert "late" in walked.stdout, walked
    for target in (["run.memwhy"], ["--pid", job.pid]):
        plain = work.memwhy("top", *target).stdout
        assert "as of the last walk" in plain
        assert "\x1b" not in plain
    (work.folder / "stop").touch()
    assert job.wait() == 0
    refused = work.memwhy("walk", "run.memwhy")
    assert refused.returncode == 2
    assert "no program is writing" in refused.stderr


def test_any_process_can_be_watched_and_the_terminal_is_always_restored(work, terminal):
    with work.start(sys.executable, work.write(LEAK), "") as program:
        try:
            terminal.type(f"NO_COLOR=1 {MEMWHY} top --pid {program.pid}")
            terminal.expect("unexplained", "From outside", "time left", "anonymous memory  now")
            assert "\x1b[38;" not in terminal.screen("-e")
        finally:
            program.kill()
    terminal.expect("ended after")
    terminal.tmux("send-keys", "C-c")
    terminal.assert_restored(0)
    for number in (signal.SIGTERM, signal.SIGHUP):
        terminal.type(f"{MEMWHY} top --pid $$")
        terminal.expect("q quit")
        os.kill(terminal.foreground(), number)
        terminal.assert_restored(128 + number)
    terminal.type(f"{MEMWHY} top --pid $$")
    terminal.expect("q quit")
    terminal.tmux("send-keys", "C-z")
    terminal.assert_restored(128 + signal.SIGSTOP)
    terminal.type("fg")
    terminal.expect("q quit")


def test_slow_work_shows_progress_and_leaves_no_trace(work, terminal):
    os.mkfifo(work.folder / "slow")
    terminal.type(f"{MEMWHY} why slow")
    terminal.expect("memwhy why is working")
    while "status=" not in terminal.screen():
        os.close(os.open(work.folder / "slow", os.O_RDWR))
    assert terminal.screen().lstrip().startswith("memwhy: cannot read slow")


def test_output_suits_a_narrow_terminal_without_colour_and_a_closed_pipe(work, finished, terminal):
    terminal.tmux("resize-window", "-x", 60, "-y", 200)
    verbs = ["report run.memwhy", "why run.memwhy", "diff run.memwhy run.memwhy", "top --once run.memwhy", "ps $$"]
    for number, verb in enumerate([*verbs, "try -- true"]):
        terminal.type(f"NO_COLOR=1 {MEMWHY} {verb} && echo done=$(({number}))")
        terminal.expect(f"done={number}")
        assert "\x1b[" not in terminal.screen("-e")
        assert max(len(line.rstrip()) for line in terminal.screen("-J").splitlines()) <= 60, terminal.screen("-J")
    for verb in [*verbs, "dump run.memwhy", "explain", "completions bash", "--help"]:
        reader, writer = os.pipe()
        os.close(reader)
        words = verb.replace("$$", str(os.getpid())).split()
        result = work.memwhy(*words, capture_output=False, stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert (result.returncode, result.stderr) == (0, ""), verb


def test_top_refuses_what_it_cannot_watch(work):
    for target, reason in [([SNAPSHOT], "memwhy report"), (["--pid", 2**22 + 1], "pgrep"), (["gone"], "no such file")]:
        result = work.memwhy("top", *target)
        assert (result.returncode, result.stdout) == (2, "")
        assert reason in result.stderr


def test_bash_completes_verbs_and_options(work):
    def complete(*words):
        call = f"COMP_WORDS=(memwhy {' '.join(words)}); COMP_CWORD={len(words)}; _memwhy memwhy {words[-1]} x"
        script = f'eval "$({MEMWHY} completions bash)"; {call}; echo "${{COMPREPLY[@]}}"'
        return work.call("bash", "-c", script).stdout.split()

    assert (complete("di"), complete("try", "--time-"), complete("ans")) == (["diff"], ["--time-limit"], [])


def test_a_leak_is_warned_of_once_before_the_memory_runs_out(work, limited):  # noqa: F811
    with work.start(*limited, MEMWHY, "run", "-o", "run.memwhy", work.write(LEAK), "") as run:
        warning = next(line for line in run.stderr if line.strip())
        was_early = not work.report()["outcome"]["finished"]
        rest = run.stderr.read()
    assert warning.startswith("memwhy: warning: if this goes on, the cgroup's 400 MiB will be full")
    assert was_early
    assert "serve().kept[*]" in rest.split("out of memory")[0]
    assert "memwhy: warning" not in rest


@pytest.mark.parametrize(
    ("flags", "source"),
    [
        (["--quiet"], "for _ in range(150): kept.append(b'1' * (2 << 20)); time.sleep(0.01)"),
        ([], "for _ in range(150): kept = kept[-50:] + [b'1' * (2 << 20)]; time.sleep(0.01)"),
        ([], "kept = b'1' * (330 << 20); time.sleep(1.5)"),
    ],
    ids=["quiet", "a buffer that fills", "one large table"],
)
def test_no_warning_when_quiet_or_healthy(work, limited, flags, source):  # noqa: F811
    result = work.call(*limited, MEMWHY, "run", *flags, work.write(f"import time\nkept = []\n{source}"))
    assert result.returncode == 0
    assert "warning" not in result.stderr
