"""A monitor appends each batch to one DataFrame, and only ever reads its last rows."""

import sys
import time

import numpy as np
import pandas as pd


class Monitor:
    def __init__(self):
        self.history = pd.DataFrame()

    def record(self, batch):
        self.history = pd.concat([self.history, batch], ignore_index=True)
        if "--fixed" in sys.argv:
            self.history = self.history.tail(100).copy()
        return self.history.tail(100).mean()


monitor = Monitor()
for _ in range(120):
    monitor.record(pd.DataFrame(np.random.default_rng().random((5000, 50))))
    time.sleep(0.02)
