"""One line makes a wide copy, on which native code then computes for long without allocating."""

import hashlib
import sys
import time

import numpy as np

pixels = np.ones(80_000_000, dtype=np.uint8)
digest = hashlib.sha3_512()
digest.update(pixels if "--fixed" in sys.argv else pixels.astype(np.float64))
for _ in range(20):
    np.ones(100_000).sum()
    time.sleep(0.05)
