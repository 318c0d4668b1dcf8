import torch
from accelerate import Accelerator
from torch import nn

torch.manual_seed(0)
accelerator = Accelerator(cpu=True)


def trial(rate):
    model = nn.Linear(2048, 1024)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), rate))
    loss = model(torch.randn(8, 2048)).square().mean()
    accelerator.backward(loss)
    optimizer.step()
    return loss.item()


print([trial(rate / 100) for rate in range(1, 14)])
