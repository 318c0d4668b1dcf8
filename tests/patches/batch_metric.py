import time

import torch
from torchmetrics import CatMetric

torch.manual_seed(0)
scores, total = CatMetric(nan_strategy="disable"), 0
for _ in range(80):
    total += scores(torch.rand(400_000)).mean().item()
    time.sleep(0.02)
print(total)
