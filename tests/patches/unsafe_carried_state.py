import torch
from toy import batches, model

state = torch.zeros(1024, 1)
for batch in batches():
    state = 0.5 * state + model(batch)
(gradient,) = torch.autograd.grad(state.sum(), model[0].weight)
print(gradient.sum().item())
