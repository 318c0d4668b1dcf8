"""Runs a script with PyTorch's own memory history on, for comparison. usage: with_history.py SCRIPT [ARG...]"""

import runpy
import sys
from pathlib import Path

import torch

torch.cuda.memory._record_memory_history()
del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).parent)
runpy.run_path(sys.argv[0], run_name="__main__")
