"""Where memory is short, the probe takes none that the program needs, and says what it had to leave out."""

import resource
import sys

import pytest
from cgroups import limited_to
from support import MEMWHY, MIB, ledger, mib_of, problems

# Each process builds its objects, and then takes a large block while a walk of them may be under way.
RANKS = """
    import gc, multiprocessing, sys, time
    def rank(barrier, objects):
        global data, batch
        gc.disable()
        data = [[number] for number in range(objects)]
        barrier.wait(60)
        time.sleep(float(sys.argv[3]))
        batch = b"x" * (objects * 100)
        barrier.wait(60)
        time.sleep(0.5)
    if __name__ == "__main__":
        count, context = int(sys.argv[1]), multiprocessing.get_context("spawn")
        barrier = context.Barrier(count)
        ranks = [context.Process(target=rank, args=(barrier, int(sys.argv[2]))) for _ in range(count - 1)]
        [process.start() for process in ranks]
        rank(barrier, int(sys.argv[2]))
        [process.join() for process in ranks]
"""
LEAK = """
    import time
    kept = []
    for _ in range(60):
        kept.append(b"1" * (2 << 20))
        time.sleep(0.02)
"""


@pytest.mark.parametrize("runs", [1, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("processes", "objects"), [(1, 4_000_000), (4, 1_500_000), (8, 1_000_000)])
def test_a_job_that_fits_is_not_killed(work, processes, objects, runs):
    command = [work.write(RANKS), processes, objects]
    with limited_to(4000) as cgroup:
        assert work.call(*cgroup.prefix, sys.executable, *command, 0).returncode == 0
        limit = cgroup.peak_mib() + 50 + 20 * processes
    for run in range(runs):
        with limited_to(limit) as cgroup:
            result = work.call(*cgroup.prefix, MEMWHY, "run", "--quiet", "-o", "run.memwhy", *command, run % 5 / 4)
            assert (result.returncode, cgroup.kills()) == (0, 0), run
        work.assert_walked()


def test_an_allocation_waits_for_the_walk_that_has_its_address_space(work):
    source = """
        import gc, os, resource, time
        gc.disable()
        # With this much, a copy of the process is not walked in its place.
        weights = bytearray(b"x") * (600 << 20)
        rows = [[] for _ in range(2_000_000)]
        def mapped():
            return int(open("/proc/self/statm").read().split()[0]) * 4096
        # The growth brings walks of its own.
        at_rest = min(time.sleep(0.01) or mapped() for _ in range(300))
        while mapped() > at_rest + (20 << 20):
            time.sleep(0.01)
        resource.setrlimit(resource.RLIMIT_AS, (at_rest + (800 << 20), -1))
        open(os.environ["MEMWHY_PARTS"] + "/walk.request", "w").close()
        deadline = time.monotonic() + 20
        while mapped() < at_rest + (100 << 20):
            assert time.monotonic() < deadline
        print(len(bytes(760 << 20)) >> 20)
    """
    result = work.run(work.write(source))
    assert (result.stdout, result.stderr) == ("760\n", "")
    work.assert_walked()


def test_a_walk_that_does_not_fit_is_given_up_and_the_report_says_so(work):
    source = """
        import gc
        gc.disable()
        rows = [[] for _ in range(4_000_000)]
        gc.enable()
    """
    with limited_to(400) as cgroup:
        assert work.call(*cgroup.prefix, MEMWHY, "run", "-o", "run.memwhy", work.write(source)).returncode == 0
    report = work.report()
    assert any("gave up a walk" in caveat and "too little to walk it" in caveat for caveat in report["caveats"])
    assert report["inconclusive"]


def test_a_limit_on_data_is_not_held_against_other_mappings(work):
    source = (
        "import mmap; reserved = mmap.mmap(-1, 8 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, prot=0)\nif 1:"
    )
    limit = (resource.RLIMIT_DATA, (600 * MIB, 600 * MIB))
    report = work.diagnose(source + LEAK, preexec_fn=lambda: resource.setrlimit(*limit))
    assert [each["holder"] for each in problems(report)] == ["kept[*]"]


MAPPINGS = {
    "file": "file = open('sparse', 'w+b'); file.truncate(size); os.unlink('sparse'); huge = mmap.mmap(file.fileno(), 0)",
    "anonymous": "huge = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000)",
}


@pytest.mark.parametrize("kind", MAPPINGS)
def test_a_walk_costs_nothing_for_what_is_mapped_and_untouched(work, kind):
    def cost(gib):
        source = f"""
            import mmap, os
            size = {gib} << 30
            {MAPPINGS[kind]}
            huge[size // 2] = 1
            huge[:8 << 20] = bytes(8 << 20)
            beside = b"1" * (100 << 20)
        """
        last = ledger(work.diagnose(source))
        assert 100 < mib_of(last, "python-objects") < 120
        assert abs(mib_of(last, "unexplained")) < 16
        return work.of_looks("duration")[-1], work.of_looks("own_bytes_most")[-1]

    (small_seconds, small_bytes), (huge_seconds, huge_bytes) = cost(1), cost(2000)
    # Reading it page by page takes several seconds and 128 MiB.
    assert huge_seconds < small_seconds + 0.5
    assert huge_bytes < small_bytes + 2 * MIB
