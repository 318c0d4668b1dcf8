"""NCCL maps its buffers through the driver's virtual memory functions."""

import time

import torch
import torch.distributed as distributed

distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
gradients = torch.ones(16 << 20, device="cuda")
for _ in range(20):
    distributed.all_reduce(gradients)
    time.sleep(0.1)
