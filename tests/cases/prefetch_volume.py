"""Workers times prefetch_factor big video batches wait in shared memory for a slower training step."""

import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv


class Clips(Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        return np.full((3, 16, 224, 224), index / 240, np.float32), index % 5


loader = DataLoader(Clips(), batch_size=4, num_workers=1 if FIXED else 4, prefetch_factor=2 if FIXED else 8)
model = nn.Sequential(
    nn.Conv3d(3, 24, (2, 8, 8), (2, 4, 4)), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(24, 5)
)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for clips, labels in loader:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(clips), labels).backward()
    optimizer.step()
