"""memwhy's plug-in for pytest.

It is a package of its own because importing `memwhy` starts the tracking. That happens only once a test asks for it.
"""

from __future__ import annotations

import contextlib
import gc
import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, cast

import pytest

from ._baselines import Baselines

if TYPE_CHECKING:
    from memwhy import Finding

_NOISE = 4 << 20
_UNITS = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in [("b", 1000), ("ib", 1024)]
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("memwhy")
    help = "where `memory_baseline` keeps each test's peak, from the root folder (default: %(default)s)"
    group.addoption("--memory-baselines", default="memory-baselines.json", metavar="FILE", help=help)
    group.addoption("--update-memory-baselines", action="store_true", help="write the tests' peaks to that file")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Baselines(config), "memwhy-baselines")
    config.addinivalue_line(
        "markers",
        "memory_baseline(increase='5%'): fail if what the test allocates peaks above its baseline by more than "
        "increase, a percentage or a size",
    )
    config.addinivalue_line(
        "markers",
        "memory_limit(size, device=None): fail if what the test allocates peaks above size, such as '200 MiB', "
        "on that device or else on any",
    )


def _parse_limit(size: int | str, device: str | None = None) -> tuple[int, str | None]:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", str(size).lower())
    if not match or (match[2] or "b") not in _UNITS:
        pytest.fail(f"memory_limit takes bytes or a size such as '200 MiB' or '1.5 GB', not {size!r}", pytrace=False)
    if device is not None and not re.fullmatch(r"host|cuda:\d+", device):
        pytest.fail(f"memory_limit's device is 'host' or 'cuda:N', not {device!r}", pytrace=False)
    return int(float(match[1]) * _UNITS[match[2] or "b"]), device


# The older kind of wrapper, since this is loaded into whichever pytest the user has.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    markers = list(item.iter_markers("memory_limit"))
    baseline = item.get_closest_marker("memory_baseline")
    if markers or baseline:
        item.runtest = _within_limits(item, markers, baseline)  # type: ignore[method-assign]
    yield
    if markers or baseline:
        del item.runtest


def _uses_plugin(item: pytest.Item | None) -> bool:
    fixtures, markers = getattr(item, "fixturenames", ()), ("memory_limit", "memory_baseline")
    return item is not None and ("assert_no_leak" in fixtures or any(map(item.get_closest_marker, markers)))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if _uses_plugin(item) and not hasattr(item.config, "_memwhy_is_plugins"):
        item.config._memwhy_is_plugins = "memwhy" not in sys.modules  # type: ignore[attr-defined]


def pytest_runtest_teardown(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Other tests run at full speed, unless the suite has imported memwhy for itself."""
    is_last = _uses_plugin(item) and not _uses_plugin(nextitem)
    if is_last and getattr(item.config, "_memwhy_is_plugins", False) and "memwhy" in sys.modules:
        sys.modules["memwhy"]._connection.stop()


def _allowed(baseline: int, increase: int | str = "5%") -> int:
    """Small blocks are sampled, so their sum varies by a little whatever the increase."""
    share = re.fullmatch(r"(\d+(?:\.\d+)?) *%", str(increase))
    return baseline + max(_NOISE, int(baseline * float(share[1]) / 100) if share else _parse_limit(increase)[0])


def _within_limits(item: pytest.Item, markers: list[pytest.Mark], baseline: pytest.Mark | None) -> Callable[[], None]:
    run, baselines = item.runtest, cast(Baselines, item.config.pluginmanager.get_plugin("memwhy-baselines"))

    def run_and_check() -> None:
        __tracebackhide__ = True
        import memwhy

        # The closest marker for a device overrides a class's or a module's.
        limits = {device: size for size, device in (_parse_limit(*each.args, **each.kwargs) for each in markers[::-1])}
        kept = baselines.of(item) if baseline else None
        passed: list[str] = []

        def has_passed_limit(peaks: dict[str, int]) -> bool:
            for device, peak in peaks.items():
                limit = limits.get(device, limits.get(None))
                if limit is not None and peak > limit:
                    passed.append(f"the memory limit of {limit:,} bytes on {device}")
                then = None if kept is None else kept.get(device, 0)
                if baseline and then is not None and peak > _allowed(then, *baseline.args, **baseline.kwargs):
                    passed.append(f"its baseline of {then:,} bytes on {device}, at {peak:,}")
            if baseline:
                baselines.note(item, peaks)
            return bool(passed)

        with memwhy.Watch(512 << 10, walks=False, is_wanted=has_passed_limit) as watched:
            run()
        if passed:
            pytest.fail(f"over {passed[0]}\n{watched.report}", pytrace=False)

    return run_and_check


@contextlib.contextmanager
def _without_capture() -> Iterator[None]:
    """pytest keeps every log record and warning of a test, which is no leak of the code under test."""
    capturing = [handler for handler in logging.root.handlers if type(handler).__module__ == "_pytest.logging"]
    with contextlib.ExitStack() as stack:
        for handler in capturing:
            stack.callback(handler.setLevel, handler.level)
            handler.setLevel(logging.CRITICAL + 1)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda *_, **__: None
        yield


def _is_within(holder: str, other: str) -> bool:
    """`data[*]` is within `data`, and `dataset` is not."""
    return holder == other or holder.startswith((f"{other}.", f"{other}["))


def _assert_no_leak(function: Callable[[], object], *, calls: int = 50, warm_up: int = 5, allow: int = 0) -> None:
    __tracebackhide__ = True
    import memwhy

    if calls < 1:
        raise ValueError(f"calls must be at least 1, not {calls}")

    def repeat(count: int) -> None:
        for _ in range(count):
            function()
        gc.collect()

    def leavings() -> tuple[memwhy.Report, list[Finding]]:
        with memwhy.watch(least_bytes=allow * calls + 1) as watched:
            repeat(calls)
        fields = json.loads(watched.report.to_json())
        if fields["inconclusive"]:
            pytest.fail(f"memwhy cannot tell whether this leaks. {' '.join(fields['caveats'])}", pytrace=False)
        return watched.report, watched.report.findings

    def identity(finding: Finding) -> tuple[str, str]:
        return finding.device, finding.holder or str(finding.allocated_at)

    with _without_capture():
        repeat(warm_up)
        # What grew only once is a cache that has filled.
        suspects = [identity(finding) for finding in leavings()[1]]
        report, findings = leavings() if suspects else (None, [])
    leaks = [
        finding
        for finding in findings
        for device, holder in [identity(finding)]
        if any(device == then and (_is_within(holder, path) or _is_within(path, holder)) for then, path in suspects)
    ]
    if leaks:
        held_by = ", ".join(leak.holder or "native code" for leak in leaks)
        each_call = sum(leak.bytes for leak in leaks) // calls
        pytest.fail(f"each call leaves {each_call:,} bytes behind, held by {held_by}\n\n{report}", pytrace=False)


@pytest.fixture
def assert_no_leak() -> Callable[..., None]:
    """`assert_no_leak(function, calls=50, warm_up=5, allow=0)` fails, naming the holder, if each call leaves memory behind.

    A holder must gain at least 16 KiB, and more than `allow` bytes a call, in each of two rounds of `calls` calls.
    """
    return _assert_no_leak
