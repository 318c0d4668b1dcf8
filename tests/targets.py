"""Programs that are already running when memwhy comes."""

import contextlib
import http.client
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from support import MEMWHY

LEAK = """
    import time
    class Store:
        def __init__(self):
            self.table = b"t" * (100 << 20)
            self.items = [bytearray(b"x") * 100_000 for _ in range(1000)]
    def handle():
        body = bytearray(b"x") * 100_000
        store.items.append(body)
    store = Store()
    print("ready", flush=True)
    while True:
        handle()
        time.sleep(0.01)
"""
# Both a WSGI and an ASGI application.
SERVER = """
    import os
    history = []
    def answer():
        page = bytearray(b"x") * 200_000
        history.append(page)
        return str(os.getpid()).encode()
    def wsgi(environ, start_response):
        start_response("200 OK", [])
        return [answer()]
    async def asgi(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": answer()})
"""


@contextlib.contextmanager
def started(work, *command, **options):
    """Ends it with all of its descendants."""
    process = work.start(*command, start_new_session=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@contextlib.contextmanager
def running(work, source, python=sys.executable, prefix=(), **options):
    """Once it has printed `ready`."""
    with started(work, *prefix, python, work.write(source), **options) as process:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        yield process


def attach(work, pid, seconds=2, *options):
    result = work.memwhy("attach", "--json", "-o", "run.memwhy", "--for", seconds, *options, pid)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def attach_timed(work, pid, holder, seconds):
    """Gives the time until the holder was named, and the report."""
    began = time.monotonic()
    with started(work, MEMWHY, "attach", "-o", "run.memwhy", "--for", seconds, pid) as memwhy:
        assert any(holder in line for line in iter(memwhy.stdout.readline, ""))
        named_after = time.monotonic() - began
        memwhy.stdout.read()
        assert memwhy.wait() == 0
    print(f"named after {named_after:.2f} s")
    return named_after, work.report()


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def threads_of(pid):
    """Each one's name and state."""
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            name, rest = (task / "stat").read_text().split("(", 1)[1].rsplit(") ", 1)
            found.append((name, rest[0]))
    return found


def has_probe(pid):
    return any(name == "memwhy" for name, _ in threads_of(pid))


def get(port, path="/"):
    """`None` while nothing listens."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        return connection.getresponse().read().decode()
    except ConnectionError:
        return None
    finally:
        connection.close()


@contextlib.contextmanager
def traffic(port, interval=0.01):
    is_over = threading.Event()

    def send():
        while not is_over.wait(interval):
            get(port)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
