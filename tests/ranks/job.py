"""`Net`, trained under any of PyTorch's wrappers. It prints each rank's peak of tensors on a GPU."""

import argparse
import os
import time

import torch
import torch.distributed as dist
from net import Block, Net
from torch import nn
from torch.distributed.fsdp import CPUOffload, CPUOffloadPolicy, FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer

parser = argparse.ArgumentParser()
parser.add_argument("wrapper", help="ddp, zero, fsdp, fsdp-whole or offload; FSDP's first version has a 1")
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--width", type=int, default=1024)
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--alone", type=int, help="be rank 0 of so many, which the mock NCCL and the fake backend allow")
parser.add_argument("--backend", default="nccl" if torch.cuda.is_available() else "gloo")
parser.add_argument("--then", default="", help="code to run after the training")
parser.add_argument("--before", default="", help="code to run before each step")
options = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
alone = {"store": dist.HashStore(), "rank": 0, "world_size": options.alone} if options.alone else {}
if options.backend == "fake":
    import torch.testing._internal.distributed.fake_pg
dist.init_process_group(options.backend, **alone)
rank, length = dist.get_rank(), 64


model = Net(options.width).to(device)
if options.wrapper in ("ddp", "zero"):
    model = nn.parallel.DistributedDataParallel(model)
elif options.wrapper == "fsdp1":
    model = FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({Block}))
elif options.wrapper == "offload1":
    policy = ModuleWrapPolicy({Block})
    model = FullyShardedDataParallel(
        model, auto_wrap_policy=policy, cpu_offload=CPUOffload(offload_params=True), device_id=0
    )
    # NCCL starts later, and cannot have what PyTorch has cached of the whole model.
    torch.cuda.empty_cache()
elif options.wrapper == "fsdp1-whole":
    model = FullyShardedDataParallel(model)
elif options.wrapper == "offload":
    for part in [*model.layers, model]:
        fully_shard(part, offload_policy=CPUOffloadPolicy())
else:
    for layer in model.layers if options.wrapper == "fsdp" else []:
        fully_shard(layer)
    fully_shard(model)
optimizer_class = torch.optim.AdamW
if options.wrapper == "zero":
    optimizer = ZeroRedundancyOptimizer(model.parameters(), optimizer_class, fused=True)
else:
    optimizer = optimizer_class(model.parameters(), fused=True)
for step in range(options.steps):  # noqa: B007, the code in --before reads it
    exec(options.before)
    model(torch.zeros(options.batch, length, dtype=torch.long, device=device)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    # A step on the mock takes no time, and NCCL's watchdog needs some to let go of what was sent.
    time.sleep(0.15)
exec(options.then)
if device == "cuda":
    print(torch.cuda.max_memory_allocated(), flush=True)
dist.destroy_process_group()
