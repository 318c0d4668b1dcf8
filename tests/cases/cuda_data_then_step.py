"""Out of memory with no leak: the data is loaded, and the first step does not fit beside it."""

import time

import torch

torch.cuda.set_per_process_memory_fraction((2 << 30) / torch.cuda.get_device_properties(0).total_memory)
net = torch.nn.Sequential(torch.nn.Linear(1024, 32768), torch.nn.GELU()).cuda()
shards = []
for _ in range(48):
    shards.append(torch.ones(8192, 1024, device="cuda"))
    time.sleep(0.1)
net(shards[0])
