import io

import matplotlib.pyplot as plt
import numpy as np

sizes = []
for epoch in range(30):
    figure, axes = plt.subplots(figsize=(12, 12))
    axes.plot(np.arange(10) * epoch)
    figure.savefig(image := io.BytesIO(), format="raw")
    sizes.append(image.tell())
print(sum(sizes))
