"""Each of CUDA's libraries is started in turn."""

import time

import torch

linear, convolution = torch.nn.Linear(512, 512).cuda(), torch.nn.Conv2d(3, 8, 3).cuda()
time.sleep(0.5)
linear(torch.randn(8, 512, device="cuda")).sum().item()
time.sleep(0.5)
convolution(torch.randn(8, 3, 32, 32, device="cuda")).sum().item()
time.sleep(1.5)
