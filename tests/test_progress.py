"""What the probe reads of a running program's progress and bounds. The rules are tested on made-up recordings."""

import pytest
from support import MEMWHY, MIB, problems

PRELUDE = """
    import time
    def block(key=None):
        time.sleep(0.01)
        return bytes([1]) * (1 << 20)
"""
LOOPS = {"by_range": "range(5000)", "by_list": "[0] * 4000", "by_enumerate": "enumerate((0,) * 3000)"}
LOOP = """
    {name} = []
    def fill(turns=0):
        for item in {items}:
            {name}.append(block())
            if (turns := turns + 1) == 100:
                break
    fill()
"""


def finding_of(report, name):
    (finding,) = (each for each in report["findings"] if name in (each["holder"] or ""))
    return finding


def test_a_loops_end_is_read_from_its_iterator(work, python):
    source = PRELUDE + "".join(LOOP.format(name=name, items=items) for name, items in LOOPS.items())
    report = work.diagnose(source, "--python", python, "--walk-every", 0.2)
    for name, total in zip(LOOPS, [5000, 4000, 3000], strict=True):
        finding = finding_of(report, name)
        assert finding["iteration"].startswith("program.py:")
        assert finding["bytes_per_iteration"] == pytest.approx(MIB, rel=0.1)
        assert finding["final_bytes"] == pytest.approx(total * MIB, rel=0.1)


def test_the_standard_librarys_bounds_are_read(work, python):
    source = """
    import collections, functools, queue
    recent, waiting = collections.deque(maxlen=200), queue.Queue(300)
    cached = functools.lru_cache(400)(block)
    for key in range(80):
        recent.append(block())
        waiting.put(block())
        cached(key)
    """
    report = work.diagnose(PRELUDE + source, "--python", python)
    for name, items in [("recent", 200), ("waiting", 300), ("cached", 400)]:
        finding = finding_of(report, name)
        assert (finding["severity"], finding["keeping"], finding["seconds_to_limit"]) == ("note", "bounded", None)
        assert finding["final_bytes"] == pytest.approx(items * MIB, rel=0.05)


def test_a_bound_that_will_not_fit_is_a_problem_before_it_fails(work):
    source = """
    import cachetools, tqdm
    cache = cachetools.LRUCache(10_000_000)
    for key in tqdm.tqdm(range(80)):
        cache[key] = block()
    """
    (finding,) = problems(work.diagnose(PRELUDE + source))
    assert (finding["keeping"], finding["final_bytes"]) == ("bounded", pytest.approx(10_000_000 * MIB, rel=0.05))


def test_a_run_is_judged_by_the_source_that_ran(work):
    source = """
    import sys
    results = []
    for _ in range(100):
        results.append(block())
    print(len(b"".join(results)), flush=True)
    time.sleep(1)
    print("edit now", flush=True)
    sys.stdin.read()
    """
    script = work.write(PRELUDE + source)
    run = work.start(MEMWHY, "run", "--quiet", "-o", "run.memwhy", script, stdin=-1)
    assert [run.stdout.readline() for _ in range(2)][-1] == "edit now\n"
    work.write("print('something else')", script)
    run.communicate("")
    finding = finding_of(work.report(), "results")
    assert (finding["severity"], finding["keeping"]) == ("note", "collected")
