import numpy as np

frames = []
for step in range(80):
    frames.append(np.sin(np.full((1024, 512), step, np.float32)))
print(frames[0].sum())
