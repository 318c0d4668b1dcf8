import tempfile

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8)))
with tempfile.NamedTemporaryFile() as file:
    torch.save({"weights": model.state_dict(), "epoch": 3}, file.name)
    checkpoint = torch.load(file.name)
    model.load_state_dict(checkpoint["weights"])
    epoch = checkpoint["epoch"]
    print("resuming")
print(epoch, model(torch.ones(2048)).sum().item())
