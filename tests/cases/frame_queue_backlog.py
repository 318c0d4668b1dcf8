"""A decoder thread puts frames on an unbounded queue faster than the model takes them off."""

import queue
import sys
import threading

import numpy as np
import torch
import torchvision

FIXED = "--fixed" in sys.argv
model = torchvision.models.resnet18().eval()


class Reader:
    def __init__(self, count):
        self.frames = queue.Queue(maxsize=4 if FIXED else 0)
        threading.Thread(target=self.decode, args=(count,), daemon=True).start()

    def decode(self, count):
        rng = np.random.default_rng(0)
        for _ in range(count):
            self.frames.put(rng.integers(0, 256, (1080, 1920, 3), dtype=np.int16).astype(np.uint8))
        self.frames.put(None)


reader = Reader(120)
while (frame := reader.frames.get()) is not None:
    picture = torch.from_numpy(frame).permute(2, 0, 1)[None, :, ::4, ::4] / 255
    with torch.no_grad():
        model(picture).argmax().item()
