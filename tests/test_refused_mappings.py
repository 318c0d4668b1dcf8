"""The program lives, with its collector on, whichever of the probe's mappings the kernel refuses."""

import sys

import pytest
from mock_gpu import compile_library
from support import TESTS

# One walk is taken by the probe's thread, and one by the program's as it exits.
PROGRAM = """
    import gc, time
    rows = [{{"row": [number]}} for number in range({})]
    time.sleep(0.15)
    later = b"1" * (9 << 20)
    print(gc.isenabled())
"""
NEVER = 10**9


def run_refusing(work, first, count, objects):
    tally, library = work.folder / "mappings", work.folder / "librefuse.so"
    tally.unlink(missing_ok=True)
    if not library.exists():
        compile_library(library, TESTS / "refuse_mappings.c")
    variables = [f"LD_PRELOAD={library}", f"REFUSE_FROM={first}", f"REFUSE_COUNT={count}"]
    result = work.run(
        "--walk-every", "0.1", "--", "env", *variables, sys.executable, work.write(PROGRAM.format(objects))
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", ""), first
    return tally.stat().st_size


@pytest.mark.parametrize("count", [1, pytest.param(NEVER, marks=pytest.mark.slow)], ids=["one", "all from one on"])
@pytest.mark.parametrize("objects", [30_000, pytest.param(250_000, marks=pytest.mark.slow)])
def test_each_mapping_is_refused_in_turn(work, count, objects):
    mappings, told = run_refusing(work, NEVER, 0, objects), 0
    work.assert_walked()
    assert mappings > 20
    for first in range(mappings):
        was_refused = run_refusing(work, first, count, objects) > first
        report = work.report()
        says_so = any("the kernel refused it memory" in caveat for caveat in report["caveats"])
        told += says_so
        # A refusal that a reserve made up for, with the walk finished all the same, is nothing to tell.
        assert says_so or work.walks() > 0, (first, was_refused, report["caveats"])
        assert not any("fault" in caveat for caveat in report["caveats"]), report["caveats"]
    assert told > mappings // 2
