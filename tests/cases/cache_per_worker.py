"""A dataset caches what it loads, and each persistent worker fills a cache of its own."""

import sys

import torch
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self):
        self.files, self.cache = [f"{index}.jpg" for index in range(400)], {}
        if "--fixed" in sys.argv:
            self.cache = dict(enumerate(torch.ones(400, 3, 224, 224).share_memory_()))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        if index not in self.cache:
            self.cache[index] = torch.ones(3, 224, 224)
        return self.cache[index]


loader = DataLoader(Images(), batch_size=8, shuffle=True, num_workers=3, persistent_workers=True)
for _ in range(14):
    for batch in loader:
        batch.mean()
