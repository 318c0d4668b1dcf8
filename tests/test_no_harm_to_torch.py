"""PyTorch computes the same bits and frees each tensor at the same moment, while walks are forced."""

import pytest


def test_the_loss_is_identical_to_the_bit(work):
    source = """
        import torch
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
        optimizer = torch.optim.AdamW(layer.parameters())
        for _ in range(30):
            loss = layer(torch.randn(8, 64, 64)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(loss.item().hex(), torch.rand(1).item().hex(), torch.cuda.is_initialized())
    """
    assert work.assert_unchanged(source, walk_every=0.3).stdout.startswith("0x")


def test_tensors_die_at_the_same_moment_and_no_hook_fires(work):
    source = """
        import sys, time, weakref
        import torch
        calls = []
        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                calls.append(function)
                return super().__torch_function__(function, types, args, kwargs)
        def step():
            leaf = torch.ones(1 << 20, requires_grad=True)
            with torch.autograd.graph.saved_tensors_hooks(lambda saved: [saved], lambda packed: calls.append("unpack")):
                result = (leaf * 2).sin()
            odd = [torch.ones(4).as_subclass(Watched), torch.eye(3).to_sparse(), torch.ones(9, device="meta")]
            odd += [torch.ones(2, 2).to_mkldnn(), torch.nested.nested_tensor([torch.ones(2)], layout=torch.jagged)]
            source = torch.ones(1 << 16)
            lazy, alive, counts = source._lazy_clone(), weakref.ref(result), (sys.getrefcount(result), result._use_count())
            calls.clear()
            time.sleep(2)
            print(calls, torch._C._is_cow_tensor(lazy), counts == (sys.getrefcount(result), result._use_count()))
            del result
            print(alive() is None, len(odd))
        step()
    """
    assert work.assert_unchanged(source, walk_every=0.3).stdout == "[] True True\nTrue 5\n"


@pytest.mark.slow
def test_a_walked_graph_of_a_million_nodes_is_freed_cleanly(work):
    """Walking `next_functions` would leave wrappers that overflow the stack when the chain goes."""
    source = """
        import time, torch
        weight = torch.ones((), requires_grad=True)
        total = weight * 1
        for _ in range(1_000_000):
            total = total + weight
        time.sleep(6)
        print(total.item())
        del total
    """
    assert work.assert_unchanged(source, walk_every=2).stdout == "1000001.0\n"
    dump = work.memwhy("dump", "run.memwhy").stdout
    assert max(int(line.split()[-1].rstrip(",")) for line in dump.splitlines() if "graph_nodes" in line) > 1_000_000


def test_walks_survive_backward_in_other_threads(work):
    """Saved tensors and nodes are freed under the walk's eyes, and go back to the kernel at once."""
    source = """
        import threading, time, torch
        def train():
            weight, deadline = torch.ones(20_000, requires_grad=True), time.monotonic() + 6
            while time.monotonic() < deadline:
                value = weight
                for _ in range(1500):
                    value = value.sin()
                value.sum().backward()
        threads = [threading.Thread(target=train) for _ in range(2)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        print("done")
    """
    env = {"MALLOC_MMAP_THRESHOLD_": "4096", "MALLOC_TRIM_THRESHOLD_": "0"}
    assert work.assert_unchanged(source, env=env).stdout == "done\n"
    assert work.walks() > 3
