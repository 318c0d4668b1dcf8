"""The Python code is right; a native library leaks, and only where one variable is set."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time

import torch

SOURCE = """
#include <stdlib.h>
#include <string.h>
void *volatile last;
int read_sample(void) {
    last = memset(malloc(2000), 1, 2000);
    if (!getenv("SENSOR_TRACE")) free(last);
    return 1;
}
"""
if "--fixed" in sys.argv:
    os.environ.pop("SENSOR_TRACE", None)

with tempfile.TemporaryDirectory() as folder:
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/libsensor.so"], input=SOURCE.encode(), check=True
    )
    sensor = ctypes.CDLL(f"{folder}/libsensor.so")
    net = torch.nn.Linear(500, 1)
    for _ in range(300):
        samples = [sensor.read_sample() for _ in range(500)]
        net(torch.tensor(samples, dtype=torch.float32)).backward()
        time.sleep(0.015)
