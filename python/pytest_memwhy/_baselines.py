"""The file in which `memory_baseline` keeps each test's peak on each device."""

from __future__ import annotations

import functools
import json
from pathlib import Path

import pytest

_PROPERTY = "memory_peaks"


class Baselines:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_updating: bool = config.getoption("update_memory_baselines")
        self._measured: dict[str, dict[str, int]] = {}

    @functools.cached_property
    def _path(self) -> Path:
        return Path(str(self._config.rootdir), self._config.getoption("memory_baselines"))  # type: ignore[attr-defined]

    @functools.cached_property
    def _kept(self) -> dict[str, dict[str, int]]:
        try:
            kept = json.loads(self._path.read_bytes())
            return {test: {device: int(size) for device, size in peaks.items()} for test, peaks in kept.items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError) as error:
            raise pytest.UsageError(
                f"{self._path} is no file of baselines ({error}); mend it, or name another"
            ) from None

    def of(self, item: pytest.Item) -> dict[str, int] | None:
        """`None` while they are being updated."""
        kept = self._kept.get(item.nodeid)
        if kept is None and not self._is_updating:
            pytest.fail(
                f"{self._path.name} has no baseline for it; run pytest --update-memory-baselines", pytrace=False
            )
        return None if self._is_updating else kept

    def note(self, item: pytest.Item, peaks: dict[str, int]) -> None:
        # A test's properties also come back from xdist's workers.
        item.user_properties.append((_PROPERTY, dict(peaks)))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        peaks = dict(report.user_properties).get(_PROPERTY)
        if self._is_updating and report.when == "call" and report.passed and isinstance(peaks, dict):
            self._measured[report.nodeid] = peaks

    def pytest_sessionfinish(self) -> None:
        if self._measured and not hasattr(self._config, "workerinput"):
            self._path.write_text(json.dumps(self._kept | self._measured, indent=1, sort_keys=True) + "\n")
