"""Small NumPy slices, in a function's locals, keep whole images. No torch."""

import sys
import time

import numpy as np


def main():
    corners = {}
    for index in range(60):
        image = np.ones((1024, 1024), dtype=np.float32)
        corner = image[:8, :8]
        corners[f"frame-{index}"] = corner.copy() if "--fixed" in sys.argv else corner
        time.sleep(0.04)


main()
