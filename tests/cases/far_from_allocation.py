"""A callback registers a handler that keeps each batch, three files from the line that allocates it."""

import argparse

import torch
from recsys import callbacks, data, events
from torch import nn


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--steps", type=int, default=500)
    p.add_argument("--eval-steps", type=int, default=0)
    p.add_argument("--fixed", action="store_true")
    a = p.parse_args()
    net = nn.Sequential(nn.Linear(2048, 128), nn.ReLU(), nn.Linear(128, 1))
    opt = torch.optim.SGD(net.parameters(), 1e-3)
    callbacks.HardExampleLogger()
    for batch in data.batches(a.steps):
        loss = nn.functional.mse_loss(net(batch.x), batch.y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        events.emit("step", batch=batch, loss=loss.item())
    with torch.no_grad():
        print(sum(nn.functional.mse_loss(net(b.x), b.y).item() for b in data.batches(a.eval_steps)))
    events.emit("end")


if __name__ == "__main__":
    main()
