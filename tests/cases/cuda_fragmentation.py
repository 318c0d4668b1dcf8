"""Out of memory at 224 MiB of 2 GiB: seven small tensors each pin a large segment."""

import time

import torch

MIB = 1 << 20
torch.cuda.set_per_process_memory_fraction(2048 * MIB / torch.cuda.get_device_properties(0).total_memory)
warm_up = [torch.empty(256 * MIB, dtype=torch.uint8, device="cuda") for _ in range(7)]
del warm_up
survivors = [torch.empty(32 * MIB, dtype=torch.uint8, device="cuda") for _ in range(56)][::8]
time.sleep(2)
batch = torch.empty(512 * MIB, dtype=torch.uint8, device="cuda")
time.sleep(2)
