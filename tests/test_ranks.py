"""Jobs of several ranks, on mock cards with a mock NCCL: what each holds, what would make it fit, and the odd one."""

import re
import sys

import pytest
from mock_gpu import several
from support import MIB, TESTS, assert_explained, free_port, ledger, mib_of, problems

JOB, TRAINER = TESTS / "ranks/job.py", TESTS / "ranks/trainer.py"
LIGHTNING = TESTS / "ranks/under_lightning.py"
CONTEXT_BYTES = 500 * MIB
WEIGHTS_MIB = 528
slow = pytest.mark.slow


def torchrun(ranks, *words):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return ["torchrun", "--nproc-per-node", ranks, *address, *words]


def evidence(finding):
    return {each["label"]: each["text"] for each in finding["evidence"]}


def largest(report, device="cuda:0"):
    (usage,) = (each for each in report["usage"] if each["device"] == device)
    return {each["holder"] or each["description"]: each["bytes"] / MIB for each in usage["largest"]}


@pytest.mark.parametrize(
    ("wrapper", "card_mib", "cures"),
    [
        ("ddp", 2700, {"ZeroRedundancyOptimizer": "zero", "fully_shard(model)": "fsdp"}),
        pytest.param("zero", 2100, {"fully_shard(model)": "fsdp"}, marks=slow),
        pytest.param("fsdp-whole", 1900, {"fully_shard(layer)": "fsdp"}, marks=slow),
        pytest.param("fsdp1-whole", 1900, {"ModuleWrapPolicy({Block})": "fsdp1"}, marks=slow),
        pytest.param("fsdp1", 1200, {"CPUOffload(offload_params=True)": "offload1"}, marks=slow),
        pytest.param("fsdp", 1200, {"CPUOffloadPolicy()": "offload"}, marks=slow),
    ],
)
def test_sharding_is_advised_and_needs_what_was_promised(work, mock_card, wrapper, card_mib, cures):
    card = several(mock_card, 1, card_mib)
    work.run(JOB, wrapper, "--alone", 4, env=card)
    (finding,) = problems(work.report())
    assert next(iter(cures)) in finding["fix"]
    assert "outside the model" not in str(finding)
    for words, cured in cures.items():
        (remedy,) = (each for each in finding["remedies"] if words in each["text"])
        only_steps = "step or torch.cuda.reset_peak_memory_stats()"
        result = work.call(sys.executable, JOB, cured, "--alone", 4, "--before", only_steps, env=card)
        assert result.returncode == 0, result.stderr
        assert remedy["needs_bytes"] == pytest.approx(int(result.stdout) + CONTEXT_BYTES, rel=0.1)


# What each of two ranks holds, as a share of the weights.
ROWS = {
    "ddp": {"parameters": 1, "gradients": 2, "optimizer state": 2},
    "fsdp": {"parameters": 1 / 2, "gradients": 1 / 2, "optimizer state": 1},
    "fsdp1": {"parameters": 1 / 2, "gradients": 1 / 2, "optimizer state": 1},
}


@slow
@pytest.mark.parametrize(("wrapper", "rows"), ROWS.items(), ids=ROWS)
def test_a_healthy_job_has_no_problem_and_each_part_is_in_its_row(work, mock_card, wrapper, rows):
    last_pass = "model(torch.zeros(2, 8, dtype=torch.long, device=device)).mean().backward(); time.sleep(1.5); exit()"
    result = work.run("--", *torchrun(2, JOB, wrapper, "--then", last_pass), env=several(mock_card, 2))
    assert result.returncode == 0, result.stderr
    report = work.report()
    assert not report["inconclusive"]
    assert {each["cause"] for each in report["findings"]} <= {"cuda-runtime", "cuda-cache"}
    for device in ("cuda:0", "cuda:1"):
        found = ledger(report, device)
        assert_explained(found)
        sizes = {label: mib_of(found, "tensors", label) for label in rows}
        assert sizes == pytest.approx({label: WEIGHTS_MIB * share for label, share in rows.items()}, rel=0.04)
        assert (mib_of(found, "foreign"), mib_of(found, "context")) == (96, CONTEXT_BYTES / MIB)


def test_the_rank_with_a_long_input_leads_and_is_compared_with_the_others(work, mock_card):
    longer = "length = 4096 if (rank, step) == (1, 3) else 64"
    work.run("--", *torchrun(2, JOB, "ddp", "--before", longer), env=several(mock_card, 2, 5000))
    report = work.report()
    (finding,) = problems(report)
    assert (finding["device"], evidence(finding)["in"]) == ("cuda:1", "rank 1 only, of 2")
    assert "int64[2, 4096]" in finding["why"]
    # They are what the other tensors leave of a total in which small blocks are sampled.
    buckets = re.search(r"DDP's buckets (\d+) MiB", evidence(finding)["needs"])
    assert int(buckets[1]) == pytest.approx(WEIGHTS_MIB, rel=0.02)
    assert re.search("larger input.* timeout", evidence(finding)["others"])


STAGE = """
    import os, time, torch
    rank = int(os.environ["RANK"])
    torch.cuda.set_device(rank)
    layers, rows, in_flight = 8, 2048, 1
    if rank == 0:
        {difference}
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, device="cuda") for _ in range(layers)))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(6):
        for loss in [model(torch.empty(rows, 2048, device="cuda")).sum() for _ in range(in_flight)]:
            loss.backward()
        optimizer.step()
        time.sleep(0.2)
"""


@slow
@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ("average = torch.empty(600 << 20, dtype=torch.uint8, device='cuda')", "alone runs program.py:6"),
        ("layers = 24", "has more of the model"),
        ("rows = 16384", "larger input"),
        ("in_flight = 8", "early stage of a pipeline"),
        ("pass", None),
    ],
)
def test_a_rank_that_needs_more_is_told_in_what_it_differs(work, mock_card, difference, words):
    script = work.write(STAGE.format(difference=difference))
    assert work.run("--", *torchrun(3, script), env=several(mock_card, 3)).returncode == 0
    notes = [each for each in work.report()["findings"] if each["summary"].startswith("rank 0 needs")]
    assert [words in each["why"] for each in notes] == ([True] if words else [])


GATHERING = {
    "state": (
        "kept = [each[name].full_tensor() for each in optimizer.state.values() for name in ('exp_avg', 'exp_avg_sq')]",
        "cpu_offload=True",
    ),
    "results": (
        "from torch.distributed.nn.functional import all_gather; all_gather(torch.empty(300 << 18, device=device))",
        "Gather results",
    ),
}
CHECKPOINTS = [
    "kept = [each[name].full_tensor().cpu() for each in optimizer.state.values() for name in ('exp_avg', 'exp_avg_sq')]",
    "from torch.distributed.checkpoint.state_dict import *;"
    "get_optimizer_state_dict(model, optimizer, options=StateDictOptions(full_state_dict=True, cpu_offload=True))",
    "import torch.distributed.checkpoint; state, folder = optimizer.state_dict()['state'], 'saved';"
    "torch.distributed.checkpoint.save(state, checkpoint_id=folder)",
]


@slow
@pytest.mark.parametrize(("code", "advice"), GATHERING.values(), ids=GATHERING)
def test_running_out_while_gathering_is_no_leak(work, mock_card, code, advice):
    work.run(JOB, "fsdp", "--alone", 4, "--then", code, env=several(mock_card, 1, 1800))
    (finding,) = problems(work.report())
    assert (finding["cause"], advice in finding["fix"]) == ("peak", True)


@slow
@pytest.mark.parametrize("code", CHECKPOINTS, ids=["to-ram", "options", "sharded"])
def test_the_advice_on_checkpoints_fits(work, mock_card, code):
    # A sharded checkpoint's plan is agreed on through Gloo.
    path = work.folder / work.write(code, "saving.py")
    from_file = f"exec(compile(open('{path}').read(), '{path}', 'exec'))"
    job = torchrun(2, JOB, "fsdp", "--backend", "cuda:nccl,cpu:gloo", "--then", from_file)
    result = work.run("--", *job, env=several(mock_card, 2, 2300))
    assert result.returncode == 0, result.stderr
    assert not problems(work.report())


STAGE_2 = '"stage": 2, "reduce_bucket_size": 50000000'
OFFLOAD = '"offload_optimizer": {"device": "cpu"}'
# A program's arguments, its card, the advice, and its arguments with that followed.
FRAMEWORKS = {
    "ddp": ([TRAINER, 1, ""], 5000, "fsdp=True", 'fsdp="full_shard auto_wrap"'),
    "fsdp": (
        [TRAINER, 1, "fsdp=True"],
        2700,
        "cpu_offload",
        'fsdp=True, fsdp_config={"cpu_offload": True}, ddp_backend="cuda:nccl,cpu:gloo"',
    ),
    "bucket": ([TRAINER, 1, 'deepspeed={"stage": 2}'], 4400, "50000000", f"deepspeed={{{STAGE_2}}}"),
    "zero-2": ([TRAINER, 1, f"deepspeed={{{STAGE_2}}}"], 2600, OFFLOAD, f"deepspeed={{{STAGE_2}, {OFFLOAD}}}"),
    "lightning": ([LIGHTNING, 'strategy="ddp"'], 2700, "{Block}", "strategy=FSDPStrategy(auto_wrap_policy={Block})"),
    "lightning-fsdp": (
        [LIGHTNING, "strategy=FSDPStrategy(auto_wrap_policy={Block})"],
        1600,
        "cpu_offload=True",
        "strategy=FSDPStrategy(auto_wrap_policy={Block}, cpu_offload=True)",
    ),
}


@slow
@pytest.mark.parametrize(("words", "card_mib", "advice", "cured"), FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_a_framework_is_advised_in_its_own_words_and_then_is_healthy(work, mock_card, words, card_mib, advice, cured):
    card = several(mock_card, 2, card_mib)
    work.run("--", *torchrun(2, *words), env=card)
    assert advice in problems(work.report())[0]["fix"]
    result = work.run("--", *torchrun(2, *words[:-1], cured), env=card)
    assert result.returncode == 0, result.stderr
    assert not problems(work.report())


@slow
def test_accelerates_flags_can_be_pasted(work, mock_card):
    flags, script = ["--multi_gpu"], TESTS / "ranks/under_accelerate.py"
    for card_mib in (2700, 1600):
        launch = ["accelerate", "launch", "--num_processes", 2, "--main_process_port", free_port()]
        card = several(mock_card, 2, card_mib)
        work.run("--", *launch, *flags, script, env=card)
        advised = re.search(r"`(?:accelerate launch )?(--[^`]+)`", problems(work.report())[0]["fix"])[1].split()
        flags = [flag for flag in flags if flag != "--multi_gpu"] + advised
        result = work.call(*launch, *flags, script, env=card)
        assert result.returncode == 0, result.stderr
