"""A running loss in validation fills the GPU within a few milliseconds."""

import torch

torch.cuda.set_per_process_memory_fraction((2 << 30) / torch.cuda.get_device_properties(0).total_memory)
net = torch.nn.Sequential(*[layer for _ in range(3) for layer in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]).cuda()
batch = torch.randn(8192, 1024, device="cuda")
for _ in range(50):
    net(batch).mean().backward()
total = 0
for _ in range(100):
    total += net(batch).mean()
