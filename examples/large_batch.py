"""A training loop whose batch is too large for its GPU. docs/tutorial.md finds one that fits."""

import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=64)
batch_size = parser.parse_args().batch_size

# So that it behaves the same on any card, it may use only 4 GiB.
torch.cuda.set_per_process_memory_fraction((4 << 30) / torch.cuda.get_device_properties(0).total_memory)

blocks = [
    torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 512)) for _ in range(12)
]
model = torch.nn.Sequential(*blocks).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(5):
    tokens = torch.randn(batch_size, 512, 512, device="cuda")
    loss = model(tokens).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print("trained")
