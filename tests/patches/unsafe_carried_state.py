import torch
from toy import batches, model

state = torch.zeros(1024, 1)
for step, batch in enumerate(batches()):
    state = 0.5 * state + model(batch)
    if step % 20 == 0:
        (gradient,) = torch.autograd.grad(state.sum(), model[0].weight, retain_graph=True)
        print(gradient.sum().item())
