"""A loop whose iterations cannot be counted, and whose only other line allocates too little to be tracked each time."""

import time

import numpy as np


def documents():
    for number in range(600):
        yield number, np.ones(1500)


index = {}
for number, tokens in documents():
    index[number] = np.tile(tokens, 32)
    time.sleep(0.004)
