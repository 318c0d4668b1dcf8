"""A service keeps 1 MiB of each of 400 requests. The argument changes only when they come; --fixed keeps the last 20."""

import sys
import time
import uuid

import torch

FIXED = "--fixed" in sys.argv
# Each stretch is: requests, seconds between them, seconds of quiet afterwards.
PACES = {
    "steady": [(400, 0.01, 0)],
    "flat-out": [(400, 0, 0)],
    "then-idle": [(400, 0.005, 15)],
    "bursts": [(130, 0, 4), (140, 0, 4), (130, 0, 9)],
    "slowing": [(350, 0.002, 0), (50, 0.3, 0)],
    "late": [(5, 4, 0), (395, 0, 1)],
}


class Service:
    def __init__(self):
        self.model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1024))
        self.awaiting_feedback = {}

    @torch.no_grad()
    def handle(self):
        scores = self.model(torch.randn(256, 256))
        self.awaiting_feedback[uuid.uuid4().hex] = scores
        if FIXED and len(self.awaiting_feedback) > 20:
            del self.awaiting_feedback[next(iter(self.awaiting_feedback))]
        return scores.argmax().item()


service = Service()
for requests, gap, quiet in PACES[sys.argv[1]]:
    for _ in range(requests):
        service.handle()
        time.sleep(gap)
    time.sleep(quiet)
