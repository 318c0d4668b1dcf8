"""A service remembers its errors, and with them the locals of every failed request."""

import sys
import time

import torch

FIXED = "--fixed" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Service:
    def __init__(self):
        self.failures = []

    def infer(self, number):
        features = torch.ones(2, 1024, 1024, device=DEVICE)
        if number % 2:
            raise ValueError(f"request {number} has the wrong shape")
        return features.sum().item()

    def handle(self, number):
        try:
            return self.infer(number)
        except ValueError as error:
            self.failures.append(str(error) if FIXED else error)


service = Service()
for number in range(100):
    service.handle(number)
    time.sleep(0.04)
