import torch
from torchmetrics import SpearmanCorrCoef

torch.manual_seed(0)
correlation = SpearmanCorrCoef()
for step in range(90):
    predicted = torch.rand(150_000)
    correlation(predicted, predicted + torch.rand(150_000))
    if step in (3, 9):
        print(correlation.compute())
