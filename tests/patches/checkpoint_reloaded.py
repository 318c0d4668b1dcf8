import tempfile

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8)))
with tempfile.NamedTemporaryFile() as file:
    torch.save(model.state_dict(), file.name)
    model.load_state_dict(torch.load(file.name))
print(model(torch.ones(2048)).sum().item())
