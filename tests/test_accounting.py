"""The ledger and the peak, against independent counts."""

import json

import pytest
from support import MIB, TESTS, assert_explained, ledger, mib_of, problems

TRAINING = """
    import json, sys, time, torch
    from torch.profiler import profile
    def train():
        layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        net = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
        optimizer = torch.optim.AdamW(net.parameters())
        for _ in range(4):
            loss = net(torch.randn(16, 128, 256)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return sum(weight.numel() * 4 for weight in net.parameters()), sum(weight.numel() * 4 for weight in layer.parameters())
    if "--profile" in sys.argv:
        with profile(profile_memory=True) as profiler:
            weights = train()
        profiler.export_chrome_trace("trace.json")
        events = json.load(open("trace.json"))["traceEvents"]
        print(json.dumps([max(event["args"]["Total Allocated"] for event in events if event["name"] == "[memory]"), *weights]))
    else:
        train()
"""


def test_the_peak_of_a_training_step_matches_the_profiler(work):
    report = work.diagnose(TRAINING)
    counted, trained, template = json.loads(work.call("python", "program.py", "--profile").stdout)
    (peak,) = report["processes"][0]["peaks"]
    roles = {part["name"]: part["bytes"] for part in peak["by_role"]}
    print(f"memwhy {peak['tensor_bytes']}, torch.profiler {counted}")
    assert peak["tensor_bytes"] == pytest.approx(counted, rel=0.02)
    assert roles["parameters"] == pytest.approx(trained + template, abs=2 * MIB)
    assert roles["optimizer state"] == pytest.approx(2 * trained, abs=2 * MIB)
    assert max(roles, key=roles.get) == "activations"
    assert peak["by_module"][0]["name"].startswith("TransformerEncoder.layers[*]")
    assert peak["by_line"][0]["name"] == "program.py:8"
    assert_explained(ledger(report, moment="peak"))
    assert problems(report) == []


def test_a_peak_between_two_looks_is_explained(work):
    source = """
        import time, numpy as np
        kept = np.ones(100 << 20, dtype=np.uint8)
        time.sleep(1)
        np.ones(300 << 20, dtype=np.uint8).sum()
        time.sleep(1)
    """
    report = work.diagnose(source)
    assert [round(mib_of(ledger(report, moment=moment), "arrays"), -1) for moment in ("last", "peak")] == [100, 400]
    assert_explained(ledger(report, moment="peak"))


@pytest.mark.slow
def test_blocks_freed_right_after_a_pause_take_nothing_from_the_other_rows(work):
    source = """
        import memwhy, threading, time, numpy
        names = [f"{number:8000}" for number in range(10_000)]
        many = [[] for _ in range(2_000_000)]
        frames = [numpy.ones(28_000, "uint8") for _ in range(5000)]
        def free_after_the_pause():
            before = time.monotonic()
            while (now := time.monotonic()) - before < 0.04:
                before = now
            frames.clear()
        threading.Thread(target=free_after_the_pause).start()
        print(memwhy.why().to_json())
    """
    result = work.call("python", work.write(source))
    assert mib_of(ledger(json.loads(result.stdout or result.stderr)), "python-objects") > 200


def test_a_tensors_fixed_cost_counts_towards_its_holder(work):
    source = """
        import torch
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        before, one = resident(), torch.ones(())
        scalars = [one + step for step in range(500_000)]
        open("grown", "w").write(str(resident() - before))
    """
    (finding,) = work.diagnose(source)["findings"]
    assert work.call("python", "program.py").returncode == 0
    assert (finding["cause"], finding["holder"]) == ("growing-holder", "scalars[*]")
    assert finding["bytes"] == pytest.approx(int((work.folder / "grown").read_text()), rel=0.2)


def test_shared_and_borrowed_memory_counts_once(work):
    source = """
        import numpy as np, torch
        array = np.ones(40 << 20, dtype=np.uint8)
        tensor = torch.ones(20 << 20, dtype=torch.uint8)
        others = [torch.from_numpy(array), array[1:], tensor.numpy(), tensor.view(20, -1), tensor.untyped_storage()]
        sparse = torch.ones(1 << 20).to_sparse()
    """
    last = ledger(work.diagnose(source))
    assert (round(mib_of(last, "arrays")), round(mib_of(last, "tensors"))) == (40, 32)
    listed = [
        line.split()[:3] for line in work.memwhy("why", "run.memwhy").stdout.splitlines() if "program.py:" in line
    ]
    assert [words[0] for words in listed if words[1] == "MiB"][:3] == ["40", "20", "12"]


def test_a_native_leak_names_its_function_and_a_sampled_one_its_error(work):
    work.run(TESTS / "cases/mapping_leak.py")
    (mapped,) = problems(work.report())
    assert [each["text"] for each in mapped["evidence"]][:2] == [
        "map_frame in libdecoder.so",
        "open_frame in libdecoder.so",
    ]
    assert mapped["error_bytes"] is None

    work.run(TESTS / "cases/native_library_leak.py", env={"SENSOR_TRACE": "1"})
    (sampled,) = problems(work.report())
    assert sampled["evidence"][0]["text"] == "read_sample in libsensor.so"
    assert abs(sampled["bytes"] - 300 * 500 * 2000) < 5 * sampled["error_bytes"] < 0.3 * sampled["bytes"]


def test_a_tensor_that_python_and_another_tensor_hold_is_one_object(work):
    source = """
        import torch, memwhy
        weight = torch.ones(1000, requires_grad=True)
        weight.grad = gradient = torch.ones(1000)
        gradient.note = bytes(1 << 20)
        print(memwhy.holders(gradient.note), memwhy.sizeof([gradient, weight]) == memwhy.sizeof([weight, gradient]))
        del gradient
        print(memwhy.holders(weight.grad.note))
    """
    assert work.run(work.write(source)).stdout == "['gradient.note'] True\n['weight.grad.note']\n"


@pytest.mark.slow
def test_ddps_buckets_are_gradients(work):
    source = """
        import torch
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048, bias=False) for _ in range(4)])
        model = torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(3):
            model(torch.ones(1, 2048)).sum().backward()
    """
    last = ledger(work.diagnose(source, env={"GLOO_SOCKET_IFNAME": "lo"}))
    assert [round(mib_of(last, "tensors", role)) for role in ("parameters", "gradients", "other")] == [64, 128, 0]


def test_mapped_weights_are_the_models_parameters(work):
    source = """
        import torch
        model = torch.nn.Linear(4096, 4096, bias=False)
        torch.save(model.state_dict(), "0123abcd")
        model.load_state_dict(torch.load("0123abcd", mmap=True), assign=True)
        model(torch.ones(4096))
    """
    rows = ledger(work.diagnose(source))["rows"]
    assert [round(row["bytes"] / MIB) for row in rows if "parameters" in (row["label"] or "")] == [64]
    assert not [row for row in rows if row["label"] == "0123abcd" and row["bytes"] > MIB]
