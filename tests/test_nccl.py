"""Jobs of several ranks with real NCCL, all on one real card. test_ranks.py has many more, on mock cards."""

import json
import sys

import pytest
from support import HAS_GPU, MACHINE_LACKS, MEMWHY, MIB, assert_explained, ledger, mib_of, problems
from test_ranks import CONTEXT_BYTES, FRAMEWORKS, JOB, ROWS, TRAINER, WEIGHTS_MIB, torchrun

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_GPU, reason=f"{MACHINE_LACKS} a GPU")]
# NCCL refuses two ranks on one card unless it takes them for two hosts. It then talks over loopback.
AS_A_HOST = 'NCCL_HOSTID=$RANK NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 LOCAL_RANK=0 exec "$@"'


def job(ranks, *words):
    return torchrun(ranks, "--no-python", "sh", "-c", AS_A_HOST, "sh", sys.executable, *words)


def capped(work, card_mib):
    """Leaves PyTorch as much as a mock card of that size does."""
    total_mib = int(
        work.call("nvidia-smi", "--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits").stdout
    )
    return {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{(card_mib - CONTEXT_BYTES / MIB) / total_mib}"}


@pytest.mark.parametrize(("wrapper", "rows"), ROWS.items(), ids=ROWS)
def test_a_healthy_job_has_no_problem_and_each_part_is_in_its_row(work, wrapper, rows):
    last_pass = "model(torch.zeros(2, 8, dtype=torch.long, device=device)).mean().backward(); time.sleep(1.5); exit()"
    result = work.run("--", *job(2, JOB, wrapper, "--then", last_pass))
    assert result.returncode == 0, result.stderr
    report = work.report()
    assert not report["inconclusive"]
    assert {each["cause"] for each in report["findings"]} <= {"cuda-runtime", "cuda-cache"}
    found = ledger(report, "cuda:0")
    assert_explained(found)
    sizes = {label: mib_of(found, "tensors", label) for label in rows}
    assert sizes == pytest.approx({label: WEIGHTS_MIB * share for label, share in rows.items()}, rel=0.04)
    # What NCCL takes must not be in the context. DDP cannot run on the fake backend, and loads fewer kernels than FSDP.
    alone = work.memwhy(
        "run", "-o", "alone.memwhy", JOB, "fsdp", "--alone", 2, "--backend", "fake", "--then", last_pass
    )
    assert alone.returncode == 0, alone.stderr
    without_nccl = mib_of(ledger(work.report("alone.memwhy"), "cuda:0"), "context")
    print(f"context {mib_of(found, 'context')}, without NCCL {without_nccl}, of {found['total_bytes'] / MIB}")
    assert mib_of(found, "context") <= without_nccl + 0.02 * found["total_bytes"] / MIB


def test_deepspeeds_third_stage_is_healthy(work):
    result = work.run("--", *job(2, TRAINER, 1, 'deepspeed={"stage": 3}'))
    assert result.returncode == 0, result.stderr
    assert not problems(work.report())


FAULTS = {
    "ddp": ([JOB, "ddp"], 2500, "fully_shard(model)", "fsdp"),
    "fsdp-whole": ([JOB, "fsdp-whole"], 2300, "fully_shard(layer)", "fsdp"),
    **{f"trainer-{name}": case for name, case in FRAMEWORKS.items() if case[0][0] == TRAINER},
}


@pytest.mark.parametrize(("words", "card_mib", "advice", "cured"), FAULTS.values(), ids=FAULTS)
def test_the_first_remedy_fits_and_the_job_is_then_healthy(work, words, card_mib, advice, cured):
    card = capped(work, card_mib)
    work.memwhy("run", "--quiet", "-o", "faulty.memwhy", "--", *job(2, *words), env=card)
    assert advice in problems(work.report("faulty.memwhy"))[0]["fix"]
    result = work.run("--", *job(2, *words[:-1], cured), env=card)
    assert result.returncode == 0, result.stderr
    assert not problems(work.report())


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_one_rank_needs_what_each_of_the_job_does(work, wrapper, ranks):
    real = work.call(*job(ranks, JOB, wrapper, "--batch", 64))
    assert real.returncode == 0, real.stderr
    fit = work.call(MEMWHY, "fit", "--json", "--ranks", ranks, "--at", 64, JOB, wrapper, "--batch", "{}")
    predicted, measured = (
        json.loads(fit.stdout)["predictions"][0]["allocated_bytes"],
        max(map(int, real.stdout.split())),
    )
    print(f"predicted {predicted}, measured {measured}")
    assert predicted == pytest.approx(measured, rel=0.05)
