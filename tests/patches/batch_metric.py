import torch
from torchmetrics import SpearmanCorrCoef

torch.manual_seed(0)
correlation, total = SpearmanCorrCoef(), 0
for _ in range(70):
    predicted = torch.rand(150_000)
    total += correlation(predicted, predicted + torch.rand(150_000)).item()
print(total)
