"""Real servers and trainers: attached to, recycled, and walked without being held up."""

import json
import signal
import sys

import pytest
from support import MEMWHY, free_port, problems
from targets import SERVER, attach_timed, get, running, started, traffic, wait_for

SERVERS = {
    "uvicorn": ["-m", "uvicorn", "app:asgi", "--no-access-log", "--port", "{}"],
    "gunicorn": ["-m", "gunicorn", "app:wsgi", "--workers", "2", "--bind", "127.0.0.1:{}"],
}
# It prints its longest stall. With an argument it works in bursts, with lulls between them.
TICKER = """
    import gc, socket, sys, time
    gc.disable()
    listener, objects, kept, longest = socket.create_server(("127.0.0.1", 0)), [[n] for n in range(2_000_000)], [], 0
    time.sleep(2)
    for tick in range(1, 600):
        began = time.perf_counter()
        time.sleep(0.005)
        sum(range(50_000))
        kept.append(bytearray(b"x") * 300_000)
        longest = max(longest, time.perf_counter() - began)
        if sys.argv[1:] and tick % 150 == 0:
            time.sleep(2)
    print(longest)
"""


def command(name, port):
    return [word.format(port) for word in SERVERS[name]]


@pytest.mark.slow
@pytest.mark.parametrize("name", SERVERS)
def test_a_grown_server_has_its_holder_named_at_once_and_then_its_line(work, name):
    work.write(SERVER, "app.py")
    with started(work, sys.executable, *command(name, port := free_port())) as server:
        wait_for(lambda: get(port))
        for _ in range(1500):
            get(port)
        with traffic(port):
            named_after, report = attach_timed(work, server.pid, "history[*]", 4)
        assert get(port)
    (finding,) = problems(report)
    assert named_after < 3
    assert (finding["holder"], finding["kept_at"]["line"], finding["iteration"]) == ("app.history[*]", 5, "request")
    assert finding["bytes_per_iteration"] == pytest.approx(200_000, rel=0.1)
    assert len(finding["also_in"]) == (name == "gunicorn")


@pytest.mark.slow
def test_a_trainer_with_workers_has_its_holder_named_at_once_and_then_its_line(work):
    source = """
        import torch, transformers
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 1_000_000
            def __getitem__(self, index):
                tokens = torch.randint(2000, (32,))
                return {"input_ids": tokens, "labels": tokens}
        class Logging(transformers.Trainer):
            def compute_loss(self, model, inputs, **_):
                output = model(**inputs)
                seen.append(output.logits.detach())
                len(seen) == 100 and print("ready", flush=True)
                return output.loss
        seen, config = [], transformers.GPT2Config(vocab_size=2000, n_embd=64, n_layer=2, n_head=2)
        options = {"dataloader_num_workers": 2, "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}
        arguments = transformers.TrainingArguments("out", per_device_train_batch_size=4, use_cpu=True, **options)
        Logging(transformers.GPT2LMHeadModel(config), arguments, train_dataset=Data()).train()
    """
    with running(work, source) as trainer:
        named_after, report = attach_timed(work, trainer.pid, "seen[*]", 5)
    (finding,) = problems(report)
    assert named_after < 3
    assert (finding["holder"], finding["kept_at"]["line"]) == ("seen[*]", 11)
    assert sum(process["examined"] for process in report["processes"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("requests", "severity"), [(150, "note"), (450, "problem")])
def test_recycled_workers_give_one_finding_whose_sizes_are_not_added_up(work, requests, severity):
    work.write(SERVER, "app.py")
    options = [*command("gunicorn", port := free_port()), "--workers", 1, "--max-requests", requests]
    with started(work, MEMWHY, "run", "--json", *options) as run, traffic(port, 0.014):
        workers = set()
        wait_for(lambda: workers.add(get(port)) or len(workers - {None}) == 5, 90)
        run.send_signal(signal.SIGTERM)
        report = json.load(run.stdout)
    (finding,) = (each for each in report["findings"] if each["cause"] == "growing-holder")
    assert (finding["holder"], finding["severity"], len(finding["also_in"])) == ("app.history[*]", severity, 3)
    assert "4 generations" in json.dumps(finding)


def longest_stall(work, *arguments):
    result = work.run(*arguments)
    print(arguments, result.stdout, work.of_looks("pause"))
    return float(result.stdout), max(work.of_looks("pause"))


@pytest.mark.slow
def test_a_server_with_lulls_is_walked_in_them(work):
    stall, pause = longest_stall(work, work.write(TICKER), "bursts")
    assert stall < pause / 2
    assert work.walks() > 2


def test_max_pause_cuts_a_walk_short_and_says_so(work):
    # A process that is being traced gets no walks in a copy.
    traced = ["--", "strace", "-o", "/dev/null", "-e", "trace=none", sys.executable, work.write(TICKER)]
    stall, pause = longest_stall(work, "--max-pause", 0.02, "--walk-every", 1, *traced)
    assert stall < pause * 0.75
    assert "--max-pause" in " ".join(work.report()["caveats"])
    assert [finding["holder"] for finding in problems(work.report())] == ["kept[*]"]
