"""CPU convolutions on inputs of ever-new sizes fill oneDNN's per-shape primitive caches."""

import os
import random
import sys

if "--fixed" in sys.argv:
    os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = "0"
    os.environ["LRU_CACHE_CAPACITY"] = "1"

import torch
import torchvision

random.seed(0)
model = torchvision.models.resnet34().eval()
with torch.no_grad():
    for _ in range(100):
        image = torch.rand(1, 3, random.randint(160, 400), random.randint(160, 400))
        label = model(image).argmax().item()
