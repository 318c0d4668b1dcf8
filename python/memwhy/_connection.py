"""Reaches the probe in this process, starting it if `memwhy run` has not, and the `memwhy` binary beside it."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._boot import sitecustomize as boot


@dataclass(frozen=True)
class Connection:
    probe: Any
    boot_folder: str
    recordings: list[str]

    @property
    def recording(self) -> str:
        """The supervisor's backup, if the program has deleted the recording itself."""
        return next(filter(os.path.exists, self.recordings), self.recordings[0])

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
    if is_established():
        return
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
    folder, parts = os.environ.get("MEMWHY_BOOT", ""), boot.parts_folders()
    if not (os.path.isdir(folder) and parts):
        return None
    probe = boot.load_probe(folder)
    if not hasattr(probe, "Stretch"):
        return "`memwhy run` is older than this package; upgrade it"
    return Connection(probe, folder, [each.removesuffix(".parts") for each in parts]) if probe.is_started() else None


def _start_alone() -> Connection:
    probe, recording = boot.load_probe(boot.HERE), temporary_recording()
    atexit.register(_remove_unless_in_use, recording, os.getpid())
    boot.start_probe(boot.gather_options(recording, None), probe)
    if torch_with_cuda_started():
        probe.join_cuda()
    return Connection(probe, boot.HERE, [recording])


def temporary_recording() -> str:
    """A name in a folder that the probe will make."""
    return os.path.join(tempfile.gettempdir(), f"memwhy-{os.urandom(8).hex()}", "python.memwhy")


def remove(recording: str) -> None:
    shutil.rmtree(os.path.dirname(recording), ignore_errors=True)


def _remove_unless_in_use(recording: str, owner: int) -> None:
    """A forked process inherits this call, and the recording with it if it has outlived the owner."""
    if os.getpid() == owner or not os.path.exists(f"/proc/{owner}"):
        remove(recording)


def torch_with_cuda_started() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and hasattr(torch, "cuda") and torch.cuda.is_initialized() else None
