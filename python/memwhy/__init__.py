"""Tells a PyTorch user where their memory went, what holds it, why, and what to change.

These calls work with or without `memwhy run`. Without it, this import starts the tracking, so lines are known only for
what is allocated afterwards.
"""

from __future__ import annotations

from typing import Any

from . import _connection
from ._calls import Instance, Watch, holders, instances, mark, metrics, sizeof, watch, why
from ._release import release
from ._report import Finding, Report

__all__ = [
    "Finding",
    "Instance",
    "Report",
    "Watch",
    "holders",
    "instances",
    "mark",
    "metrics",
    "release",
    "sizeof",
    "watch",
    "why",
]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext memwhy`."""
    from ._notebook import register_magics

    register_magics(shell)


_connection.establish()
