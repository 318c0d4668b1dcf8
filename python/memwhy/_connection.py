"""Reaches the probe in this process, starting it if `memwhy run` has not, and the `memwhy` binary beside it."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._boot import sitecustomize as boot


@dataclass(frozen=True)
class Connection:
    probe: Any
    boot_folder: str
    recording: str

    def find_binary(self) -> Path:
        """The one that was installed with the probe, so that the two agree."""
        for folder in Path(self.boot_folder).parents:
            if (binary := folder / "bin" / "memwhy").is_file():
                return binary
        raise RuntimeError("the memwhy command is missing from this installation; install memwhy again")


_state: Connection | str = "memwhy has not started"


def establish() -> None:
    """Never raises: a program that merely imports memwhy must run wherever it would without."""
    global _state
    try:
        _state = boot.why_unsupported() or _join_run() or _start_alone()
    except Exception as error:
        _state = f"the probe did not start ({error})"


def current() -> Connection:
    if isinstance(_state, str):
        raise RuntimeError(f"memwhy cannot look into this process: {_state}")
    return _state


def is_established() -> bool:
    return isinstance(_state, Connection)


def _join_run() -> Connection | str | None:
    # `memwhy run` may come from another installation than this package, and its probe is the one that is running.
    folder, parts = os.environ.get("MEMWHY_BOOT", ""), os.environ.get("MEMWHY_PARTS", "")
    if not (os.path.isdir(folder) and os.path.isdir(parts)):
        return None
    probe = boot.load_probe(folder)
    if not hasattr(probe, "Stretch"):
        return "`memwhy run` is older than this package; upgrade it"
    return Connection(probe, folder, parts.removesuffix(".parts")) if probe.is_started() else None


def _start_alone() -> Connection:
    probe, folder = boot.load_probe(boot.HERE), tempfile.mkdtemp(prefix="memwhy-")
    atexit.register(_remove, folder, os.getpid())
    recording = os.path.join(folder, "process.memwhy")
    boot.start_probe(boot.gather_options(recording, None), probe)
    return Connection(probe, boot.HERE, recording)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
