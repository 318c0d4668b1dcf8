"""`--set`, and remedies that point to the line or the flag that sets them."""

import json

import pytest
from mock_gpu import several
from support import problems

slow = pytest.mark.slow
READS = """
    import json, numpy as np
    rows = json.load(open("conf/job.json"))["data"]["rows"]
    print(np.ones((rows, 1 << 17)).sum())
"""
CONFIG = '{\n "name": "a",\n "data": {"rows": 10}\n}\n'
TRAINS = """
    import argparse, torch, yaml
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=yaml.safe_load(open("job.yaml"))["train"]["batch_size"])
    batch = parser.parse_args().batch_size
    blocks = [torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.GELU()) for _ in range(8)]
    model = torch.nn.Sequential(*blocks).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(4):
        model(torch.empty(batch, 512, 1024, device="cuda")).sum().backward()
        optimizer.step()
"""
YAML = "token: hunter2\neval:\n  batch_size: 64\ntrain:\n  log_every_n_batches: 64\n  batch_size: 64\n"


@pytest.mark.parametrize("method", ["overlay", "redirect"])
def test_the_runs_see_the_value_and_the_users_file_stays(work, method):
    config = work.folder / work.write(CONFIG, "real.json")
    (work.folder / "conf").mkdir(), (work.folder / "conf/job.json").symlink_to(config), config.chmod(0o444)
    before = config.stat()
    words = ["shrink", "--json", "--set", "conf/job.json:data.rows=200", work.write(READS)]
    result = work.memwhy(*words, env={"MEMWHY_SANDBOX": method})
    assert json.loads(result.stdout)["peak_bytes"] == pytest.approx(200 << 20, rel=0.01)
    assert "real.json" not in result.stderr
    assert (config.read_text(), config.stat().st_mtime_ns, config.stat().st_ino) == (
        CONFIG,
        before.st_mtime_ns,
        before.st_ino,
    )


def test_fit_puts_the_size_into_the_file(work):
    work.write(CONFIG, "conf/job.json")
    result = work.memwhy(
        "fit", "--json", "--at", 100, "--at", 500, "--set", "conf/job.json:data.rows={}", work.write(READS)
    )
    small, large = (each["total_bytes"] for each in json.loads(result.stdout)["predictions"])
    assert large - small == pytest.approx(400 << 20, rel=0.1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "conf/job.json:rows=2"], "no key `rows`; it has `data.rows` (line 3)"),
        (["--set", "other.json:rows=2"], "no file named other.json"),
        (["--set", "conf/job.json"], "FILE:KEY=VALUE"),
        (["--set", "conf/job.json:data.rows=2", "--in-place"], "--in-place"),
    ],
)
def test_what_cannot_be_set_is_refused_before_any_run(work, words, message):
    work.write(CONFIG, "conf/job.json")
    result = work.memwhy("try", *words, work.write("open('ran', 'w')"))
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert "run 1" not in result.stderr


def setting_of(report):
    (finding,) = problems(report)
    return finding, next(remedy["setting"] for remedy in finding["remedies"] if "batch of" in remedy["text"])


def test_a_remedy_points_to_the_configs_line_and_no_other_value_is_recorded(work, mock_card):
    work.write(YAML, "job.yaml"), work.write("{}", "patient-17.json")
    work.run(
        work.write(TRAINS.replace("batch = ", "open('patient-17.json'); batch = ")), env=several(mock_card, 1, 2000)
    )
    finding, setting = setting_of(work.report())
    assert setting == {"key": "train.batch_size", "value": 32, "file": str(work.folder / "job.yaml"), "line": 6}
    assert "`train.batch_size` at job.yaml:6" in finding["fix"]
    assert "`memwhy fit --set job.yaml:train.batch_size={} program.py`" in finding["next_step"]
    dump = work.memwhy("dump", "run.memwhy").stdout
    assert ("hunter2" in dump, "/patient" in dump) == (False, False)


@slow
@pytest.mark.parametrize(
    ("words", "change"),
    [
        (["program.py"], "set `train.batch_size` to 32 at"),
        (["program.py", "--batch-size", "64"], "program.py --batch-size 32"),
        (["--", "bash", "launch.sh"], "set `--batch-size` to 32 at"),
    ],
)
def test_try_runs_the_remedy_wherever_it_is_set(work, mock_card, words, change):
    work.write(YAML, "job.yaml"), work.write(TRAINS), work.write("python program.py --batch-size 64\n", "launch.sh")
    result = work.memwhy("try", *words, env=several(mock_card, 1, 2000))
    assert (result.returncode, change in " ".join(result.stdout.split())) == (0, True), result.stdout
    assert (work.folder / "job.yaml").read_text() == YAML


def test_try_exits_with_1_if_every_run_ran_out(work):
    assert work.memwhy("try", work.write("bytearray(1 << 50)")).returncode == 1
