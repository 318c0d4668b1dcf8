"""A library maps memory in a function that it does not export, and the handle is never closed."""

import ctypes
import subprocess
import sys
import time

SOURCE = """
#include <string.h>
#include <sys/mman.h>
#define SIZE (2 << 20)
static void *map_frame(void) { return mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
void *open_frame(void) { return memset(map_frame(), 1, SIZE); }
void close_frame(void *frame) { munmap(frame, SIZE); }
"""
subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "libdecoder.so"], input=SOURCE.encode(), check=True)
decoder = ctypes.CDLL("./libdecoder.so")
decoder.open_frame.restype = ctypes.c_void_p
for _ in range(100):
    frame = decoder.open_frame()
    if "--fixed" in sys.argv:
        decoder.close_frame(ctypes.c_void_p(frame))
    time.sleep(0.02)
