"""The names and the text of an IPython shell's cells, whose code runs under made-up file names."""

from __future__ import annotations

import linecache
import sys
from typing import Any

# For the file of each `%%memwhy` body: the cell that it is in, and how many of that cell's lines come before it.
magic_bodies: dict[str, tuple[str, int]] = {}


def running_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython and hasattr(ipython, "get_ipython") else None


def name_of(shell: Any, file: str) -> str | None:
    """`In[3]`, or None for an ordinary file. Before IPython 8.5 a cell has no name but its file's."""
    label = getattr(shell.compile, "format_code_name", lambda _: None)(file)
    return str(label[1]) if label else None


def describe() -> dict[str, dict[str, object]]:
    shell, cells = running_shell(), {}
    for file in list(linecache.cache) if shell else []:
        name, skipped = magic_bodies.get(file) or (name_of(shell, file), 0)
        if name:
            lines = [line.encode(errors="replace").decode() for line in linecache.getlines(file)]
            cells[file] = {"name": name, "skipped_lines": skipped, "lines": lines}
    return cells
