"""The batches of four workers must pass through a container's /dev/shm of 64 MiB. The twin is given 1 GiB."""

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

images = datasets.FakeData(640, (3, 224, 224), 10, transforms.ToTensor())
loader = DataLoader(images, batch_size=32, num_workers=4)
model = nn.Sequential(
    nn.Conv2d(3, 32, 7, 4),
    nn.ReLU(),
    nn.Conv2d(32, 64, 3, 2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(64, 10),
)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for x, y in loader:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
