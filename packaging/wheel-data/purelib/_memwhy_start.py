"""Puts the folder with memwhy's `sitecustomize` on the path.

`memwhy.start` calls this from Python 3.15, and `memwhy.pth` before.
"""

import os
import sys


def start() -> None:
    sys.modules.pop(__name__, None)
    if os.environ.get("MEMWHY_DIR") and "sitecustomize" not in sys.modules:
        sys.path[:0] = [f"{folder}/memwhy/_boot" for folder in sys.path if os.path.isdir(f"{folder}/memwhy/_boot")][-1:]
    if "MEMWHY_BOOT" in os.environ:
        sys.path.insert(0, os.environ["MEMWHY_BOOT"])
