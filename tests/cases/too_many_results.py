"""A job collects results that cannot all fit, and is stopped early on."""

import os
import signal

import numpy as np

rng = np.random.default_rng(0)
parts = []
for number in range(2_000_000):
    noise = rng.standard_normal(1 << 18, dtype=np.float32)
    parts.append(np.sort(np.sin(noise)))
    if number == 250:
        os.kill(os.getpid(), signal.SIGTERM)
np.save("parts.npy", np.stack(parts))
