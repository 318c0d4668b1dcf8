"""What only a real GPU can show. test_recordings.py tests the rules without one."""

import json

import pytest
from support import HAS_GPU, MACHINE_LACKS, MIB, TESTS, assert_explained, ledger, mib_of, problems

pytestmark = pytest.mark.skipif(not HAS_GPU, reason=f"{MACHINE_LACKS} a GPU")

ALLOCATORS = ["", "expandable_segments:True", "backend:cudaMallocAsync"]
TRAINING = """
    import json, sys, time, torch
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    net = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False).cuda()
    optimizer, kept = torch.optim.AdamW(net.parameters()), []
    {before}
    for _ in range(60):
        output = net(torch.randn(16, 256, 512, device="cuda"))
        output.square().mean().backward()
        optimizer.step()
        {each_step}
        optimizer.zero_grad()
        time.sleep(0.04)
    {after}
    print(json.dumps([torch.cuda.max_memory_allocated(), torch.cuda.memory_reserved()]))
"""


def train(work, allocator="", before="", each_step="", after=""):
    script = work.write(TRAINING.format(before=before, each_step=each_step, after=after))
    result = work.run(script, env={"PYTORCH_CUDA_ALLOC_CONF": allocator})
    assert result.returncode == 0, result.stderr
    print(work.memwhy("report", "run.memwhy").stdout)
    return work.report(), *json.loads(result.stdout)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_the_peak_and_the_ledger_agree_with_pytorch(work, allocator):
    report, most_allocated, reserved = train(work, allocator)
    (peak,) = (each for each in report["processes"][0]["peaks"] if each["device"] == "cuda:0")
    last = ledger(report, "cuda:0")
    print(f"peak {peak['bytes']}, torch {most_allocated}")
    assert peak["bytes"] == most_allocated
    assert sum(mib_of(last, kind) for kind in ("tensors", "workspaces", "cache")) == reserved / MIB
    assert mib_of(last, "tensors", "optimizer state") == pytest.approx(2 * mib_of(last, "tensors", "parameters"), abs=1)
    assert peak["by_role"][0]["name"] == "activations"
    assert_explained(last)
    assert_explained(ledger(report))
    assert problems(report) == []


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_what_the_autograd_thread_allocates_belongs_to_the_call_of_backward(work, allocator):
    each_step = "kept.append(net.layers[0].linear1.weight.grad)"
    (finding,) = problems(train(work, allocator, each_step=each_step)[0])
    assert (finding["holder"], finding["device"], finding["allocated_at"]["line"]) == ("kept[*]", "cuda:0", 9)


def test_the_users_own_history_and_profiler_work_as_before(work):
    before = "torch.cuda.memory._record_memory_history(stacks='python'); profiler = torch.profiler.profile(profile_memory=True)"
    each_step = "kept.append(output.detach()); len(kept) == 9 and profiler.start(); len(kept) == 10 and profiler.stop()"
    after = "assert torch.cuda.memory._snapshot()['device_traces'][0] and any(e.device_memory_usage for e in profiler.events())"
    report, *_ = train(work, before=before, each_step=each_step, after=after)
    assert [each["holder"] for each in problems(report)] == ["kept[*]"]


def test_a_cuda_graph_is_captured_during_walks_and_its_pool_is_told_apart(work):
    source = """
        import time, torch
        value, graph = torch.ones(32 << 20, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total = (value * 2 + 1).sum()
            time.sleep(1.5)
        graph.replay()
        print(total.item())
    """
    work.assert_unchanged(source, walk_every=0.3)
    assert mib_of(ledger(work.report(), "cuda:0"), "cache", "graph pools") == pytest.approx(256, abs=4)


def test_an_error_that_is_caught_gets_its_post_mortem(work):
    source = """
        import time, torch
        # At exactly 1 GiB, rounding decides whether a fourth tensor fits.
        torch.cuda.set_per_process_memory_fraction((900 << 20) / torch.cuda.get_device_properties(0).total_memory)
        torch.ones(1, device="cuda")
        time.sleep(0.5)
        def attempt(count):
            return [torch.ones(64 << 20, device="cuda") for _ in range(count)]
        try:
            attempt(8)
        except torch.OutOfMemoryError:
            attempt(2)
    """
    report = work.diagnose(source)
    (finding,) = (each for each in report["findings"] if each["cause"] == "peak")
    assert (finding["severity"], finding["bytes"] / MIB) == ("note", pytest.approx(768, abs=2))
    assert report["outcome"]["out_of_memory"] is None


def test_another_process_on_the_card_is_blamed(work):
    hog = "import sys, torch; a = torch.empty(torch.cuda.mem_get_info()[0] // 10 * 7, dtype=torch.uint8, device='cuda')"
    source = """
        import time, torch
        torch.ones(1, device="cuda")
        time.sleep(0.5)
        torch.empty(torch.cuda.mem_get_info()[1] // 2, dtype=torch.uint8, device="cuda")
    """
    with work.start("python", "-c", f"{hog}; print(flush=True); sys.stdin.read()", stdin=-1) as other:
        other.stdout.readline()
        assert work.run(work.write(source)).returncode == 1
    (finding,) = problems(work.report())
    assert finding["cause"] == "other-processes"


def test_the_python_calls_see_the_gpu_and_release_gives_it_back(work):
    source = """
        import json, memwhy, torch
        net, kept = torch.nn.Linear(4096, 4096, device="cuda"), []
        with memwhy.watch() as watch, torch.no_grad():
            kept.append(net(torch.ones(8192, 4096, device="cuda")))
        torch.ones(64 << 20).pin_memory()
        left = [(each.holder, each.device, each.bytes >> 20) for each in watch.report.findings if each.holder == "kept[*]"]
        print(json.dumps([left, memwhy.sizeof(net)["cuda:0"], memwhy.holders(kept[0]), memwhy.release()]))
    """
    result = work.call("python", work.write(source))
    left, size, holders, given = json.loads(result.stdout or result.stderr)
    assert (left, size, holders) == ([["kept[*]", "cuda:0", 128]], 4097 * 4096 * 4, ["kept[*]"])
    assert min(given["workspaces"] / 32, given["cuda-cache"] / 160, given["pinned"] / 250) >= MIB


def test_try_finds_that_expandable_segments_let_a_fragmented_program_finish(work):
    tried = json.loads(work.memwhy("try", "--json", TESTS / "cases/cuda_fragmentation.py").stdout)
    assert "expandable_segments:True" in str(tried["trials"][tried["best"]]["setting"])


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_no_question_of_memwhys_ruins_a_capture(work, allocator):
    source = """
        import time, torch
        value, graph = torch.ones(32 << 20, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            value.copy_(value * 2)
            time.sleep(2)
        graph.replay()
        print(value[0].item())
    """
    assert work.assert_unchanged(source, walk_every=0.3, env={"PYTORCH_CUDA_ALLOC_CONF": allocator}).stdout == "2.0\n"


def test_an_import_after_cuda_has_started_sees_the_gpu_and_spares_a_graphs_workspace(work):
    source = """
        import gc, json, torch
        table, graph = torch.ones(8192, 8192, device="cuda"), torch.cuda.CUDAGraph()
        (table[:8] @ table).sum().item()
        import memwhy
        gc.freeze()
        print(json.dumps([json.loads(memwhy.why().to_json()), memwhy.release()["workspaces"]]))
    """
    result = work.call("python", work.write(source))
    report, given = json.loads(result.stdout or result.stderr)
    assert (mib_of(ledger(report, "cuda:0"), "tensors") >= 256, given) == (True, 0)


def test_a_server_is_walked_in_a_copy_while_its_transfers_go_on(work):
    source = """
        import socket, time, torch
        listener, kept = socket.create_server(("127.0.0.1", 0)), []
        pinned, registered, total = torch.zeros(1 << 20).pin_memory(), torch.zeros(1 << 20), 0
        torch.cuda.cudart().cudaHostRegister(registered.data_ptr(), registered.nbytes, 0)
        for step in range(1000):
            for staging in (pinned, registered):
                staging.fill_(step)
                staging.copy_(staging.to("cuda", non_blocking=True) + 1, non_blocking=True)
                torch.cuda.synchronize()
                total += int(staging.min() + staging.max())
            kept.append(torch.ones(1 << 16, device="cuda"))
            time.sleep(0.003)
        print(total)
    """
    work.assert_unchanged(source, walk_every=0.2)
    report, pauses = work.report(), zip(work.of_looks("pause"), work.of_looks("duration"), strict=True)
    assert sum(pause < duration / 4 for pause, duration in pauses) >= 3
    assert [(each["holder"], each["device"]) for each in problems(report)] == [("kept[*]", "cuda:0")]
