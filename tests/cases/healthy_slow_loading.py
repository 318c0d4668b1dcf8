"""Healthy: most of the run goes into loading the data, and the model sees it briefly at the end."""

import time

import torch

images = []
for _ in range(80):
    images.append(torch.ones(512, 1024))
    time.sleep(0.04)
net = torch.nn.Linear(1024, 256)
for image in images:
    net(image)
    time.sleep(0.004)
