"""A metric is computed each epoch and never reset."""

import sys
import time

import torch
import torchmetrics

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

auroc = torchmetrics.classification.MulticlassAUROC(500, validate_args=False).to(DEVICE)
for _ in range(10):
    for _ in range(10):
        auroc.update(torch.rand(1000, 500, device=DEVICE), torch.randint(500, (1000,), device=DEVICE))
        time.sleep(0.03)
    if "--fixed" in sys.argv:
        auroc.reset()
