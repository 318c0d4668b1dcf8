"""A real Ray cluster of two nodes. Ray asks metadata addresses as it starts, so it has a network of loopback alone."""

import json

import pytest
from cgroups import limited_to
from support import ledger, machine_lacks, mib_of, problems

pytestmark = pytest.mark.slow

CLUSTER = """
    set -e
    ip link set lo up
    export MEMWHY_DIR=$PWD/records RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=/run
    export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$(< /proc/sys/kernel/random/uuid)
    mount -t tmpfs none /run && mount -t tmpfs none /dev/shm
    node="--node-ip-address 127.0.0.1 --object-store-memory 300000000 --disable-usage-stats"
    ray start --head --include-dashboard false --num-cpus 0 $node >&2
    "$@" ray start --address 127.0.0.1:6379 --num-cpus 2 $node >&2
    MEMWHY_DIR= python driver.py
    MEMWHY_DIR= ray stop >&2 || true
    for _ in $(seq 300); do ls -d records/*.parts > /dev/null 2>&1 || break; sleep 0.1; done
"""
DRIVER = """
    import time, numpy, ray
    ray.init("127.0.0.1:6379")
    @ray.remote(num_cpus=1)
    class Collector:
        def __init__(self):
            self.batches = []
        def add(self, shared):
            self.batches.append(shared[:500_000].copy())
            return shared.sum()
    @ray.remote(max_retries=1)
    def evaluate():
        # Ray kills until it is under its threshold, so with less than this the actor would go too.
        scores = numpy.ones(400 << 17)
        time.sleep(600)
        return scores
    collector, shared = Collector.remote(), ray.put(numpy.ones(100 << 17))
    ray.get(collector.add.remote(shared))
"""
UNTIL_A_KILL = """
    task = evaluate.options(max_retries=0).remote()
    time.sleep(5)
    try:
        for _ in range(600):
            ray.get([collector.add.remote(shared), *ray.wait([task], timeout=0.03)[0]])
    except (ray.exceptions.OutOfMemoryError, ray.exceptions.ActorDiedError) as error:
        print(error)
"""


def cluster(work, driver, *prefix, **variables):
    """Gives the report on the folder. The namespace of process ids keeps `ray stop` to this cluster."""
    apart = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]
    if work.call(*apart, "true").returncode:
        machine_lacks("namespaces")
    work.write(DRIVER + driver, "driver.py")
    result = work.call(*apart, "bash", work.write(CLUSTER, "cluster.sh"), *prefix, env=variables, timeout=400)
    assert result.returncode == 0, result.stderr
    print(result.stdout, work.memwhy("report", "records").stdout)
    assert len(list((work.folder / "records").glob("*.memwhy"))) == 2
    return work.report("records")


def process_of(report, finding):
    return next(process for process in report["processes"] if process["pid"] == finding["pid"])


def test_an_actors_leak_is_named_with_the_actor_and_the_object_store_is_in_its_ledger(work):
    report = cluster(work, "    for _ in range(80):\n        ray.get(collector.add.remote(shared)), time.sleep(0.05)")
    (finding,) = problems(report)
    assert "batches[*]" in finding["holder"]
    assert process_of(report, finding)["name"].startswith("ray::Collector")
    assert "ray::Collector" in json.dumps(finding)
    own = ledger({"processes": [process_of(report, finding)]})
    assert mib_of(own, "shared-memory", "Ray's object store") == pytest.approx(100, abs=10)


def test_when_ray_kills_a_bystander_the_culprit_is_named(work):
    with limited_to(2000) as cgroup:
        report = cluster(work, UNTIL_A_KILL, *cgroup.as_container(), RAY_memory_usage_threshold="0.8")
        assert cgroup.kills() == 0
    (finding,) = problems(report)
    assert finding["caused_failure"]
    assert process_of(report, finding)["name"].startswith("ray::Collector")
    assert report["outcome"]["limit"] == {"kind": "Ray node", "bytes": pytest.approx(1600 << 20, rel=0.01)}
    assert any("Ray killed ray::evaluate" in caveat for caveat in report["caveats"])


def test_in_a_cgroup_that_ray_does_not_see_the_kill_is_the_kernels(work):
    with limited_to(1500) as cgroup:
        report = cluster(work, UNTIL_A_KILL, *cgroup.prefix, RAY_memory_usage_threshold="0.8")
        assert cgroup.kills() == 1
    (finding,) = problems(report)
    assert process_of(report, finding)["name"].startswith("ray::Collector")
    assert report["outcome"]["limit"] == {"kind": "cgroup", "bytes": 1500 << 20}
    assert not any("Ray killed" in caveat for caveat in report["caveats"])
