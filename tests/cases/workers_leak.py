"""Each of three workers keeps a little, and from one of two lines."""

import sys
import time

import numpy as np
import torch


class Clips(torch.utils.data.IterableDataset):
    def __init__(self):
        self.history = []

    def __iter__(self):
        is_odd = torch.utils.data.get_worker_info().id % 2
        for _ in range(100):
            if is_odd:  # noqa: SIM108
                clip = np.ones(1 << 17, dtype=np.float32)
            else:
                clip = np.full(1 << 17, 2, dtype=np.float32)
            self.history.append(clip.mean() if "--fixed" in sys.argv else clip)
            time.sleep(0.02)
            yield clip[0]


print(sum(torch.utils.data.DataLoader(Clips(), batch_size=None, num_workers=3, multiprocessing_context="fork")))
