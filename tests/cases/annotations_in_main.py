"""`main()` parses a large file into Python objects, of which it uses one field, and returns."""

import json
import time

import numpy as np


def main():
    annotations = json.loads(f"[{','.join([json.dumps({'label': 1, 'outline': [0.5] * 100})] * 100_000)}]")
    for _ in range(30):
        np.array([each["label"] for each in annotations]).sum()
        time.sleep(0.1)


main()
