import subprocess
import sys
from pathlib import Path

import cupy
import torch
from measure import saves
from measure_card import on_card

ASK_JAX = "import jax.numpy, measure_card; jax.numpy.ones(9).sum().item(); print(measure_card.taken())"


@saves(on_card)
def cupys_pool(cured):
    cupy.zeros(256 << 20, dtype="uint8")
    if cured:
        cupy.get_default_memory_pool().free_all_blocks()


@saves(on_card)
def fft_plans(cured):
    torch.backends.cuda.cufft_plan_cache[0].max_size = 4096
    if cured:
        torch.backends.cuda.cufft_plan_cache[0].max_size = 8
    for length in range(200_001, 200_121, 2):
        torch.fft.rfft(torch.ones(length, device="cuda"))


@saves(on_card)
def no_graph_for_each_shape(cured):
    torch.compiler.reset()
    torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = False
    if cured:
        torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = True
    compiled = torch.compile(lambda value: value.sin() * 2, mode="reduce-overhead", dynamic=True)
    for rows in [*range(1000, 1040)] * 3:
        compiled(torch.ones(rows, 2048, device="cuda"))
    return compiled


for setting in ["XLA_PYTHON_CLIENT_PREALLOCATE=false", "JAX_PLATFORMS=cpu"]:

    @saves(lambda function, cured: function(cured))
    def jax_beside_pytorch(cured, setting=setting):
        # A tenth of JAX's usual share, so that other tests keep their room.
        command = ["env", "XLA_PYTHON_CLIENT_MEM_FRACTION=0.075", *[setting] * cured, sys.executable, "-Bc", ASK_JAX]
        return int(subprocess.check_output(command, cwd=Path(__file__).parent))
