"""In the recording, a walk came while the layers were in a half-made tuple that only native code refers to."""

import torch
from torch import nn

model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8)))
print(model(torch.ones(2048)).sum().item())
