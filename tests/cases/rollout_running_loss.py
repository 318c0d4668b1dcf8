"""Host memory climbs during training, even when every tensor is on the GPU."""

import sys

import torch

FIXED = "--fixed" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def rollout(net, controls):
    state = torch.zeros(controls.shape[1], 4, device=DEVICE)
    states = []
    for control in controls:
        state = state + 0.01 * net(torch.cat([state, control], dim=1))
        states.append(state)
    return torch.stack(states)


def train():
    net = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4)).to(DEVICE)
    optimizer = torch.optim.Adam(net.parameters())
    running_loss = torch.zeros((), device=DEVICE)
    for _ in range(400):
        loss = rollout(net, torch.randn(100, 8, 2, device=DEVICE)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        running_loss += loss.detach() if FIXED else loss
    return running_loss.item()


print(train())
