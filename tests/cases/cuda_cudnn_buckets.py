"""Images come in nine sizes, and cuDNN soon has its plans for them all."""

import sys

import timm
import torch

model = timm.create_model("efficientnet_b0").cuda().eval().half()
with torch.inference_mode():
    for number in range(300):
        side = 512 if "--fixed" in sys.argv else 256 + 32 * (number % 9)
        model(torch.randn(1, 3, side, side, device="cuda").half()).argmax().item()
