"""A leaking server's slowest request, with and without memwhy.

    python benchmarks/server.py

uvicorn has torch and transformers imported, and keeps 200 KB a request. A client sends 2,000 requests at 100 Hz,
either steadily or with a second's rest after every 200.
"""

import http.client
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

APPLICATION = """
import torch, transformers.modeling_utils
history = []
async def asgi(scope, receive, send):
    if scope["type"] == "http":
        history.append(bytearray(b"x") * 200_000)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
"""
RUN = ["memwhy", "run", "--quiet"]
CONTENDERS = {"bare": [], "memwhy": [*RUN, "--"], "--max-pause 0.02": [*RUN, "--max-pause", "0.02", "--"]}


def request_seconds(port: int) -> float:
    began, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/")
    connection.getresponse().read()
    connection.close()
    return time.perf_counter() - began


def measure(prefix: list[str], rest: float, folder: str) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*prefix, sys.executable, "-m", "uvicorn", "app:asgi", "--port", str(port), "--no-access-log"]
    server = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    assert any("running on" in line for line in server.stderr or [])
    time.sleep(2)
    times = []
    for number in range(1, 2001):
        times.append(request_seconds(port))
        time.sleep(0.01 + rest * (number % 200 == 0))
    server.send_signal(signal.SIGTERM)
    server.communicate()
    return times


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "app.py").write_text(APPLICATION)
        for traffic, rest in [("steady", 0.0), ("in bursts", 1.0)]:
            for name, prefix in CONTENDERS.items():
                times = measure(prefix, rest, scratch)
                print(
                    f"{traffic}, {name}: median {statistics.median(times) * 1e3:.2f} ms, slowest {max(times) * 1e3:.0f} ms"
                )
