"""Known amounts of each kind of host memory, and 1 GiB that is allocated but never touched."""

import mmap
import tempfile
import time
from multiprocessing import shared_memory

import numpy as np
import torch

MIB = 1 << 20
weights = torch.ones(256 * MIB, dtype=torch.uint8)
aliases = [weights[:MIB], weights.view(256, MIB), weights.numpy()]
untouched = torch.empty(1024 * MIB, dtype=torch.uint8)
table = np.ones(192 * MIB, dtype=np.uint8)
words = [bytes([i % 256]) * 223 for i in range(2 * MIB)]
segment = shared_memory.SharedMemory(create=True, size=80 * MIB)
segment.buf[::4096] = bytes(80 * MIB // 4096)
with tempfile.TemporaryFile(dir="/var/tmp") as file:
    for _ in range(400):
        file.write(bytes(MIB))
    file.flush()
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    sum(mapped[::4096])
segment.unlink()
time.sleep(8)
