"""The GPU fills with textures, which come from none of the allocation functions that memwhy watches."""

import time

import cupy
import torch

weights = torch.ones(1 << 20, device="cuda")
channels = cupy.cuda.texture.ChannelFormatDescriptor(32, 0, 0, 0, cupy.cuda.runtime.cudaChannelFormatKindFloat)
textures = []
for _ in range(60):
    textures.append(cupy.cuda.texture.CUDAarray(channels, 2048, 2048))
    time.sleep(0.12)
