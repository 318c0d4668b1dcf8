import torch
from toy import batches, model

with torch.no_grad():
    for batch in batches(60):
        direction = torch.randn(1024, 512) / 100
        model[1].register_forward_hook(lambda module, inputs, output, direction=direction: output + direction)
        last = model(batch).mean().item()
print(last)
