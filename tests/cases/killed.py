"""A leak that ends in SIGKILL, as under the kernel's out-of-memory killer."""

import os
import signal
import time

import torch


def evaluate():
    outputs = []
    for _ in range(100):
        outputs.append(torch.ones(2, 1024, 1024))
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGKILL)


evaluate()
