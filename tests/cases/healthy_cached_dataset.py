"""A dataset that caches decoded images in its first epoch. Healthy."""

import argparse
import time

import torch
from torch import nn


class Images(torch.utils.data.Dataset):
    def __init__(self, n):
        self.n, self.cache = n, {}

    def __len__(self):
        return self.n

    def __getitem__(self, i):
        if i not in self.cache:
            time.sleep(0.004)  # the slow read and decode that the cache is for
            self.cache[i] = torch.rand(3, 96, 96)
        return self.cache[i], i % 10


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--epochs", type=int, default=3)
    a = p.parse_args()
    net = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))
    opt = torch.optim.SGD(net.parameters(), 0.1)
    loader = torch.utils.data.DataLoader(Images(1200), batch_size=16, shuffle=True)
    for epoch in range(a.epochs):
        t = time.time()
        for x, y in loader:
            loss = nn.functional.cross_entropy(net(x), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
        print(f"epoch {epoch}: {time.time() - t:.1f}s")


if __name__ == "__main__":
    main()
