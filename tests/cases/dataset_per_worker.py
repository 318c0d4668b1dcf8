"""Spawned DataLoader workers each receive a pickled copy of a dataset that holds a big NumPy array."""

import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv


class Pictures(Dataset):
    def __init__(self):
        pixels = np.random.default_rng(0).integers(0, 255, (6000, 3, 128, 128), dtype=np.uint8)
        self.pixels = torch.from_numpy(pixels).share_memory_() if FIXED else pixels

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return torch.as_tensor(self.pixels[index]).float() / 255, index % 10


def main():
    loader = DataLoader(Pictures(), batch_size=64, shuffle=True, num_workers=3, multiprocessing_context="spawn")
    model = nn.Sequential(
        nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.LazyLinear(10)
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
