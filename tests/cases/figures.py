"""Figures that are never closed, or axes that are never cleared."""

import gc
import io
import sys

import matplotlib.pyplot as plt
import numpy as np

FIXED = "--fixed" in sys.argv

if "open" in sys.argv:
    for _ in range(30):
        figure = plt.figure(figsize=(16, 16))
        figure.add_subplot().plot(np.arange(100))
        figure.savefig(io.BytesIO(), format="raw")
        if FIXED:
            plt.close(figure)
            gc.collect()
else:
    axes = plt.subplot()
    for step in range(40):
        if FIXED:
            axes.clear()
        axes.imshow(np.full((1024, 1024), step, dtype=np.float32))
        gc.collect()
