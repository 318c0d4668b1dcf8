import time

import torch
from torchmetrics import CatMetric

torch.manual_seed(0)
scores = CatMetric(nan_strategy="disable")
for step in range(80):
    scores.update(torch.rand(400_000))
    time.sleep(0.02)
    if step in (3, 9):
        print(scores.compute().mean())
