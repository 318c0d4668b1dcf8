"""Metrics, the status file and pprof's profiles, and the real tools that read them."""

import contextlib
import json
import re
import shutil
import signal
import socket
import sys
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from support import MEMWHY, MIB, TESTS, free_port
from targets import LEAK, SERVER, get, running, started, wait_for

RULES = TESTS.parent / "examples/alerts.yml"
PROBLEM = 'memwhy_finding_bytes{cause="growing-holder",device="host",rank="",severity="problem"}'
SHORT_LEAK = """
    import time
    kept = []
    for _ in range(100):
        kept.append(bytearray(b"x") * (1 << 20))
        time.sleep(0.01)
"""


def samples(text):
    return {name: float(value) for name, value in re.findall(r"^(memwhy\S+) (\S+)$", text or "", re.MULTILINE)}


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_the_endpoint_is_on_loopback_and_follows_the_program_between_walks(work):
    port = free_port()
    with running(work, LEAK) as target, started(work, MEMWHY, "attach", "--metrics", port, target.pid):
        wait_for(lambda: PROBLEM in samples(get(port, "/metrics")))
        now = samples(get(port, "/metrics"))
        resident = int(Path(f"/proc/{target.pid}/statm").read_text().split()[1]) * 4096
        rows = sum(value for name, value in now.items() if name.startswith("memwhy_memory_bytes"))
        assert rows == pytest.approx(resident, rel=0.1)
        assert now['memwhy_time_to_limit_seconds{device="host"}'] > 1
        assert f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


def test_the_files_end_with_the_verdict(work):
    for _ in range(2):
        assert work.run("--metrics", "job.prom", "--status-file", "status", work.write(SHORT_LEAK)).returncode == 0
    written = samples((work.folder / "job.prom").read_text())
    assert written[PROBLEM.replace("}", ',run="job"}')] == pytest.approx(100 * MIB, rel=0.05)
    assert not any("time_to_limit" in name for name in written)
    assert re.match(
        r"memwhy, after .*exited with 0.*problem\[growing-holder\]", (work.folder / "status").read_text(), re.S
    )


def test_the_status_file_has_the_verdict_when_everything_is_killed_at_once(work):
    holders = "".join(f"    kept_under_a_long_name_{n} = []\n" for n in range(12))
    feeding = "".join(f"        kept_under_a_long_name_{n}.append(bytearray(b'x') * 100_000)\n" for n in range(12))
    source = f"    import time\n{holders}    while True:\n{feeding}        time.sleep(0.05)"
    status = work.folder / "termination-log"
    status.touch()
    inode = status.stat().st_ino
    with started(work, MEMWHY, "run", "--min-growth", 2, "--status-file", status, work.write(source)):
        wait_for(lambda: status.read_text().count("problem[") > 3)
    assert (status.stat().st_size < 4096, status.stat().st_ino) == (True, inode)
    assert "the program was running" in status.read_text()


def test_a_port_in_use_gets_one_message_and_the_program_runs_on(work):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = work.run("--metrics", taken.getsockname()[1], work.write("print('ran')"))
    assert (result.stdout, result.returncode, result.stderr.count("\n")) == ("ran\n", 0, 1)
    assert "the port is in use" in result.stderr


@pytest.mark.parametrize("flag", ["--metrics", "--status-file"])
def test_a_file_of_the_users_is_never_overwritten(work, flag):
    result = work.run(flag, "program.py", work.write("print('ran')"))
    assert (result.returncode, (work.folder / "program.py").read_text()) == (2, "print('ran')")


def test_metrics_counts_by_kind_without_a_walk(work):
    source = """
        import json, memwhy, numpy
        before = memwhy.metrics()
        kept = numpy.ones(4 << 20)
        print(json.dumps({name: value - before[name] for name, value in memwhy.metrics().items()}))
    """
    gained = json.loads(work.call(sys.executable, work.write(source)).stdout)
    assert gained["memwhy/host/arrays_bytes"] == pytest.approx(32 * MIB, rel=0.02)
    assert gained["memwhy/host/resident_bytes"] == pytest.approx(32 * MIB, rel=0.2)
    work.run(work.write("import memwhy\nfor _ in range(10_000): memwhy.metrics()"))
    assert work.walks() == 1


@pytest.mark.slow
def test_the_recipes_for_tensorboard_and_mlflow_log_every_figure(work):
    source = """
        import memwhy, mlflow
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from torch.utils.tensorboard import SummaryWriter
        with SummaryWriter("board") as writer:
            for name, value in memwhy.metrics().items():
                writer.add_scalar(name, value, 1)
        mlflow.set_tracking_uri("file:mlruns")
        with mlflow.start_run() as run:
            mlflow.log_metrics(memwhy.metrics(), step=1)
        logged = EventAccumulator("board").Reload().Tags()["scalars"], mlflow.get_run(run.info.run_id).data.metrics
        assert all(set(each) == set(memwhy.metrics()) for each in logged), logged
    """
    env = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    result = work.call(sys.executable, work.write(source), env=env)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_prometheus_scrapes_it_and_the_alert_stays_on_while_the_server_is_idle(work):
    work.call(tool("promtool"), "check", "rules", RULES, check=True)
    server, metrics, web = free_port(), free_port(), free_port()
    (work.folder / "rules.yml").write_text(re.sub(r"for: \w+", "for: 2s", RULES.read_text()))
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [{"job_name": "job", "static_configs": [{"targets": [f"127.0.0.1:{metrics}"]}]}],
    }
    (work.folder / "prometheus.yml").write_text(json.dumps(settings))
    work.write(SERVER, "app.py")

    def is_firing():
        answer = get(web, "/api/v1/query?query=" + quote('ALERTS{alertname="MemwhyProblem",alertstate="firing"}'))
        return '"MemwhyProblem"' in (answer or "")

    prometheus = [tool("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (
        started(
            work, MEMWHY, "run", "--metrics", metrics, "-m", "uvicorn", "app:asgi", "--port", server, "--no-access-log"
        ) as run,
        started(work, *prometheus, f"--web.listen-address=127.0.0.1:{web}"),
    ):
        wait_for(lambda: get(server))
        for _ in range(800):
            get(server)
            time.sleep(0.005)
        wait_for(is_firing, 60)
        for _ in range(30):
            time.sleep(1)
            assert is_firing()
        checked = work.call("promtool", "check", "metrics", input=get(metrics, "/metrics"))
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
        run.send_signal(signal.SIGINT)


@pytest.mark.slow
def test_pprof_reads_the_export_by_line_and_by_holder(work):
    work.run(work.write(SHORT_LEAK))
    for _ in range(2):
        assert work.memwhy("export", "run.memwhy", "--format", "pprof", "-o", "heap.pb.gz").returncode == 0

    def top(*options):
        result = work.call(tool("go"), "tool", "pprof", "-top", "-unit=mb", *options, "heap.pb.gz")
        assert result.returncode == 0, result.stderr
        size, *_, name = result.stdout.split("cum%\n")[1].splitlines()[0].split()
        return round(float(size.removesuffix("MB"))), name.rsplit("/", 1)[-1]

    assert top("-lines") == (100, "program.py:4")
    assert top("-sample_index=held_space") == (100, "kept[*]")


def test_idle_and_half_sent_connections_hold_up_no_scrape(work):
    port = free_port()
    command = [MEMWHY, "run", "--metrics", port, work.write("input()")]
    with started(work, *command, stdin=-1), contextlib.ExitStack() as idle:
        wait_for(lambda: samples(get(port)))
        for _ in range(8):
            for number in range(10):
                idle.enter_context(socket.create_connection(("127.0.0.1", port))).send(b"GET /met" * (number % 2))
            with socket.create_connection(("127.0.0.1", port), timeout=8) as scrape:
                scrape.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
                assert scrape.recv(12) == b"HTTP/1.1 200"
