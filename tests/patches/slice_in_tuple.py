import numpy as np

peaks = []
for shot in range(80):
    trace = np.sin(np.arange(300_000) * (shot + 1.0))
    peaks.append((shot, trace[100:110]))
print(sum(window.sum() for _, window in peaks))
