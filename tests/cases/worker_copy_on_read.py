"""Forked DataLoader workers each end up with their own copy of a list they only read."""

import sys
import time

import numpy as np
import torch

FIXED = "--fixed" in sys.argv


class Files(torch.utils.data.Dataset):
    def __init__(self):
        names = (f"/data/images/train/shard-{i % 977:04}/{i:060}.jpg" for i in range(1_200_000))
        self.names = np.fromiter(names, dtype="S96", count=1_200_000) if FIXED else list(names)

    def __len__(self):
        return 300

    def __getitem__(self, index):
        time.sleep(0.06)
        return sum(len(self.names[i]) for i in np.random.randint(len(self.names), size=2500))


files = Files()
loader = torch.utils.data.DataLoader(files, batch_size=2, num_workers=4, multiprocessing_context="fork")
print(sum(len(batch) for batch in loader))
