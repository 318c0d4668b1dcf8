import numpy as np

corners = []
for step in range(80):
    frame = np.sin(np.full((1024, 512), step, np.float32))
    corners.append(frame[:8, :8])
    frame -= frame.mean() / 2
print(sum(corner.sum() for corner in corners))
