"""Records cases and their twins into subfolders like those of tests/recordings. `scripts/record` adds them there.

usage: record.py FOLDER [CASE...]
"""

import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mock_gpu
from expectations import CASES, folder_of, run_case, variants
from support import HAS_GPU, Workplace


def record(folder, name, fixed, card):
    folder /= folder_of(CASES[name])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        run_case(Workplace(Path(work)), name, fixed, card)
        shutil.copy(Path(work) / "run.memwhy", folder / f"{name}{'-fixed' * fixed}.memwhy")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    names = sys.argv[2:] or [name for name, case in CASES.items() if case.get("needs_gpu", False) == HAS_GPU]
    with ThreadPoolExecutor(8 if HAS_GPU else 2) as pool, tempfile.TemporaryDirectory() as libraries:
        card = {} if HAS_GPU else mock_gpu.build(Path(libraries))
        list(pool.map(lambda job: record(folder, *job, card), variants(names)))
