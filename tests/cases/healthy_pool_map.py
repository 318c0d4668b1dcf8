"""Healthy: a pool's own thread receives the results, which the program then uses."""

import multiprocessing
import sys

import numpy as np


def spectrum(seed):
    return np.abs(np.fft.rfft(np.random.default_rng(seed).random(1 << 19)))


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        if "unnamed" in sys.argv:
            print(max(np.median(each) for each in pool.map(spectrum, range(150), chunksize=1)))
        elif "appended" in sys.argv:
            received = []
            for each in pool.imap(spectrum, range(150)):
                received.append(each)
            print(np.stack(received).mean())
        else:
            spectra = pool.map(spectrum, range(150), chunksize=2)
            print(np.stack(spectra).mean())
