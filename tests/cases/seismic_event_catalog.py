"""Nightly job: pick the strongest event in each station's recording, then cluster the waveforms."""

import argparse
from typing import NamedTuple

import numpy as np


class Event(NamedTuple):
    station: str
    onset: int
    waveform: np.ndarray


def recordings(count, samples=393_216):
    rng = np.random.default_rng(7)
    for number in range(count):
        trace = rng.standard_normal(samples, dtype=np.float32)
        at, t = rng.integers(2000, samples - 2000), np.arange(256)
        trace[at : at + 256] += 12 * np.exp(-t / 80) * np.sin(t * (0.2 + 0.1 * (number % 4)))
        yield f"ST{number:03d}", trace


def pick(station, trace, copy):
    filtered = np.convolve(trace, np.hanning(7).astype(np.float32) / 3, mode="same")
    energy = np.cumsum(np.square(filtered), dtype=np.float64)
    onset = int(np.argmax(energy[128:] - energy[:-128]))
    window = filtered[onset : onset + 256]
    return Event(station, onset, window.copy() if copy else window)


def cluster(events, families=4, restarts=400):
    spectra = np.abs(np.fft.rfft([event.waveform for event in events]))
    rng, best = np.random.default_rng(0), (np.inf, None)
    for _ in range(restarts):
        centres = spectra[rng.choice(len(spectra), families, replace=False)]
        for _ in range(20):
            distance = np.square(spectra[:, None] - centres).sum(-1)
            labels = distance.argmin(1)
            for family in np.unique(labels):
                centres[family] = spectra[labels == family].mean(0)
        best = min(best, (distance.min(1).sum(), labels), key=lambda fit: fit[0])
    return best[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stations", type=int, default=240)
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    catalog = [pick(station, trace, args.fixed) for station, trace in recordings(args.stations)]
    print(f"picked {len(catalog)} events")
    print("family sizes:", np.bincount(cluster(catalog)).tolist())


if __name__ == "__main__":
    main()
