"""The build backend: maturin's, after building the `memwhy` binary, since maturin puts only one crate in a wheel."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

SCRIPTS = Path(__file__).parent / "wheel-data" / "scripts"


def build_binary() -> Path:
    if shutil.which("cargo") is None:
        raise SystemExit("Building memwhy from source needs Rust 1.95 or later. Install it, or install the wheel.")
    command = [
        "cargo",
        "build",
        "--locked",
        "--release",
        "--package",
        "memwhy",
        "--message-format",
        "json-render-diagnostics",
    ]
    messages = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return Path(next(filter(None, (json.loads(message).get("executable") for message in messages))))


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    """MEMWHY_BINARY names a binary that is built already, as for a release."""
    binary = os.environ.get("MEMWHY_BINARY") or build_binary()
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    shutil.copy(binary, SCRIPTS / "memwhy")
    try:
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    finally:
        (SCRIPTS / "memwhy").unlink()
