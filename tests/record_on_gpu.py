"""Makes the recordings that test_gpu_recordings.py reads. Run it on a GPU, with memwhy installed, after changing a case."""

import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from expectations import CASES, has_twin, run_case
from support import HAS_GPU, TESTS, Workplace

RECORDED = [
    (name, fixed)
    for name, case in CASES.items()
    if case.get("needs_gpu") or case.get("recorded_on_gpu")
    for fixed in ([False, True] if has_twin(case) else [False])
]


def recording_of(name, fixed=False):
    return TESTS / "recordings" / f"{name}{'-fixed' * fixed}.memwhy"


def record(name, fixed):
    with tempfile.TemporaryDirectory() as folder:
        run_case(Workplace(Path(folder)), name, fixed)
        shutil.copy(Path(folder) / "run.memwhy", recording_of(name, fixed))


if __name__ == "__main__":
    if not HAS_GPU:
        sys.exit("This needs a GPU.")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda job: record(*job), [job for job in RECORDED if job[0] in (sys.argv[1:] or CASES)]))
