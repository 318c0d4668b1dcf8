"""DQN with the textbook replay buffer: a list with a cap that this short run does not reach. Healthy."""

import argparse
import collections
import random

import numpy as np
import torch
from torch import nn


class ReplayBuffer:
    def __init__(self, capacity):
        self.capacity, self.memory, self.position = capacity, [], 0

    def push(self, item):
        if len(self.memory) < self.capacity:
            self.memory.append(item)
        else:
            self.memory[self.position] = item
        self.position = (self.position + 1) % self.capacity


class DequeBuffer:
    def __init__(self, capacity):
        self.memory = collections.deque(maxlen=capacity)

    def push(self, item):
        self.memory.append(item)


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--steps", type=int, default=5000)
    p.add_argument("--deque", action="store_true")
    a = p.parse_args()
    net = nn.Sequential(nn.Conv2d(4, 8, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(3200, 4))
    opt = torch.optim.Adam(net.parameters())
    buffer, rng = (DequeBuffer if a.deque else ReplayBuffer)(10_000), np.random.default_rng(0)
    for step in range(a.steps):
        obs = rng.integers(0, 255, (4, 84, 84), dtype=np.uint8)
        buffer.push((obs, random.random()))
        if step > 32 and step % 16 == 0:
            x, r = zip(*random.sample(buffer.memory, 16), strict=True)
            loss = (net(torch.from_numpy(np.stack(x)) / 255.0).max(1).values - torch.tensor(r)).pow(2).mean()
            opt.zero_grad()
            loss.backward()
            opt.step()


if __name__ == "__main__":
    main()
