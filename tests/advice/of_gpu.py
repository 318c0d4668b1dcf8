import json
import os
import subprocess
import sys

import cupy
import memwhy
import torch
from measure import saves
from torch import nn
from torch.nn.attention import SDPBackend

ASK_JAX = "import jax.numpy, of_gpu; jax.numpy.ones(9).sum().item(); print(of_gpu.taken())"


def taken():
    """What the driver says that this process has."""
    torch.ones(1, device="cuda")
    (process,) = json.loads(memwhy.why().to_json())["processes"]
    return next(each["total_bytes"] for each in reversed(process["ledgers"]) if each["device"] == "cuda:0")


def on_card(function, cured):
    cupy.get_default_memory_pool().free_all_blocks()
    torch.backends.cuda.cufft_plan_cache[0].clear()
    torch.compiler.reset()
    memwhy.release()
    before = taken()
    _result = function(cured)
    return taken() - before


def allocated(function, cured):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function(cured)
    return torch.cuda.max_memory_allocated() - before


def cupys_pool(cured):
    cupy.zeros(256 << 20, dtype="uint8")
    if cured:
        cupy.get_default_memory_pool().free_all_blocks()


def fft_plans(cured):
    torch.backends.cuda.cufft_plan_cache[0].max_size = 4096
    if cured:
        torch.backends.cuda.cufft_plan_cache[0].max_size = 8
    for length in range(200_001, 200_121, 2):
        torch.fft.rfft(torch.ones(length, device="cuda"))


def one_pool_for_all_graphs(cured):
    pool = torch.cuda.graph_pool_handle()
    value, graphs = torch.ones(16 << 20, device="cuda"), [torch.cuda.CUDAGraph() for _ in range(8)]
    for graph in graphs:
        with torch.cuda.graph(graph, pool=pool if cured else None):
            value.copy_(value * 2)
    return graphs


def no_graph_for_each_shape(cured):
    torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = False
    if cured:
        torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = True
    compiled = torch.compile(lambda value: value.sin() * 2, mode="reduce-overhead", dynamic=True)
    for rows in [*range(1000, 1040)] * 3:
        compiled(torch.ones(rows, 2048, device="cuda"))
    return compiled


def autocast(cured):
    model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(512, 512), nn.GELU()))).cuda()
    with torch.autocast("cuda", torch.bfloat16) if cured else torch.enable_grad():
        loss = model(torch.ones(1 << 15, 512, device="cuda")).sum()
    loss.backward()


def efficient_attention(cured):
    query = torch.ones(1, 8, 2048, 64, device="cuda")
    kernel = torch.nn.attention.sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION)
    with kernel if cured else torch.nn.attention.sdpa_kernel(SDPBackend.MATH):
        nn.functional.scaled_dot_product_attention(query, query, query)


def jax_beside_pytorch(setting):
    def started(cured):
        # A tenth of JAX's usual share, so that other tests keep their room.
        command = ["env", "XLA_PYTHON_CLIENT_MEM_FRACTION=0.075", *[setting] * cured, sys.executable, "-c", ASK_JAX]
        return int(subprocess.check_output(command, cwd=os.path.dirname(__file__)))

    return started


if __name__ == "__main__":
    for function in [cupys_pool, fft_plans, one_pool_for_all_graphs, no_graph_for_each_shape]:
        saves(on_card)(function)
    for function in [autocast, efficient_attention]:
        saves(allocated)(function)
    for setting in ["XLA_PYTHON_CLIENT_PREALLOCATE=false", "JAX_PLATFORMS=cpu"]:
        saves(lambda function, cured: function(cured))(jax_beside_pytorch(setting))
