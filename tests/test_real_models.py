"""Real libraries' programs, as an H200 recorded them. They show what the made-up card cannot: cuDNN, JAX, NCCL and Triton."""

import pytest
from support import MIB, TESTS, ledger, mib_of, problems

RECORDINGS = TESTS / "recordings/h200"
# The cause, its device, and words of its advice.
FAULTS = {
    "cudnn_plans": ("native-cache", "host", "TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT"),
    "jax_takes_card": ("foreign-gpu-memory", "cuda:0", "XLA_PYTHON_CLIENT_PREALLOCATE=false"),
    "oom_vit_batch": ("peak", "cuda:0", "a batch of 64"),
    "oom_with_pinned_batches": ("peak", "cuda:0", "a batch of 64"),
    "peft_adapters": ("growing-holder", "cuda:0", "delete_adapter"),
    "sdpa_math_fallback": ("peak", "cuda:0", "repeat_interleave"),
    "stream_per_request": ("cuda-streams", "cuda:0", "torch.cuda.Stream()"),
}


def report_of(work, name):
    return work.report(RECORDINGS / f"{name}.memwhy")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_has_one_finding_and_leaves_no_doubt(work, name):
    report, (cause, device, advice) = report_of(work, name), FAULTS[name]
    (finding,) = problems(report)
    assert (finding["cause"], finding["device"], report["caveats"]) == (cause, device, [])
    assert advice in finding["fix"]


def test_adapters_are_not_said_to_stay_behind_when_a_model_moves(work):
    assert ".cpu()" not in problems(report_of(work, "peft_adapters"))[0]["why"]


@pytest.mark.parametrize("name", ["healthy_cuda_graphs", "healthy_ddp", "healthy_fsdp2"])
def test_a_models_shards_and_a_graphs_pool_are_not_the_users_data(work, name):
    report = report_of(work, name)
    assert {finding["cause"] for finding in report["findings"]} <= {"cuda-cache", "cuda-runtime"}
    assert (problems(report), report["inconclusive"]) == ([], False)


@pytest.mark.parametrize("name", ["healthy_ddp", "healthy_fsdp2"])
def test_a_distributed_models_tensors_have_their_roles(work, name):
    last = ledger(report_of(work, name), "cuda:0")
    sizes = [mib_of(last, "tensors", role) for role in ("parameters", "gradients", "optimizer state")]
    assert sizes == pytest.approx([838, 838, 2 * 838], abs=2)


@pytest.mark.parametrize("name", ["cudnn_plans", "stream_per_request"])
def test_the_fix_gives_back_what_the_finding_promises(work, name):
    faulty, cured = report_of(work, name), report_of(work, f"{name}-fixed")
    (finding,) = problems(faulty)
    before, after = (ledger(report, finding["device"])["total_bytes"] / MIB for report in (faulty, cured))
    assert (finding["bytes"] / MIB, problems(cured)) == (pytest.approx(before - after, rel=0.25), [])


@pytest.mark.parametrize("name", ["oom_vit_batch", "sdpa_math_fallback"])
def test_the_first_remedy_keeps_its_promise(work, name):
    remedy, cured = problems(report_of(work, name))[0]["remedies"][0], report_of(work, f"{name}-fixed")
    (taken,) = (peak["bytes"] for peak in cured["processes"][0]["peaks"] if peak["device"] == "cuda:0")
    assert (remedy["needs_bytes"], problems(cured)) == (pytest.approx(taken, rel=0.25), [])
