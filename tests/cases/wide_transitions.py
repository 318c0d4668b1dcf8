"""A replay buffer has two float64 arrays, neither of them most of it."""

import sys

import numpy as np


class Transitions:
    def __init__(self, dtype):
        self.states = np.ones((30_000, 32, 32), dtype)
        self.next_states = np.ones((30_000, 32, 32), dtype)
        self.actions = np.ones(30_000, np.int64)


transitions = Transitions(np.float32 if "--fixed" in sys.argv else np.float64)
for start in range(0, 30_000, 300):
    (transitions.next_states[start : start + 300] - transitions.states[start : start + 300]).sum()
