"""A dataset reads its file on first use, which is once in each of the loader's workers."""

import sys
import tempfile
import time

import numpy as np
import torch

SHAPE = (6000, 12_000)


class Features(torch.utils.data.Dataset):
    def __init__(self, path):
        self.path, self.rows = path, None

    def __len__(self):
        return SHAPE[0]

    def __getitem__(self, index):
        if self.rows is None:
            self.rows = np.load(self.path, mmap_mode="r" if "--fixed" in sys.argv else None)
        return torch.tensor(self.rows[index])


with tempfile.NamedTemporaryFile(suffix=".npy") as file:
    np.lib.format.open_memmap(file.name, "w+", np.float32, SHAPE)[:] = 1
    for batch in torch.utils.data.DataLoader(Features(file.name), 32, shuffle=True, num_workers=4):
        batch.sum()
        time.sleep(0.025)
