"""For the second run of `memwhy fix`: runs changed copies of the user's files in place of the files themselves.

Only the text comes from the copy. `__file__`, `sys.path` and tracebacks are as they would be, and no bytecode is
read or written for such a file.
"""

from __future__ import annotations

import io
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

FOLDER = os.environ["MEMWHY_PATCHED"]
open_code, get_code = io.open_code, SourceFileLoader.get_code


def copy_of(path: str) -> str | None:
    copy = FOLDER + os.path.realpath(path)
    return copy if os.path.isfile(copy) else None


def compile_copy(copy: str, path: str) -> CodeType:
    with open(copy, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def get_patched_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    copy = copy_of(loader.path)
    return compile_copy(copy, loader.path) if copy else get_code(loader, name)


def run_patched_script(event: str, arguments: tuple[Any, ...]) -> None:
    """The interpreter reads the main script itself, and announces that just before."""
    if event == "cpython.run_file" and (copy := copy_of(path := arguments[0])):
        script = vars(sys.modules["__main__"])
        script.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        exec(compile_copy(copy, path), script)
        sys.exit()


# These serve imports and `-m`; `runpy`, with which a spawned worker runs the script again; and the script.
SourceFileLoader.get_code = get_patched_code  # type: ignore[method-assign, assignment]
io.open_code = lambda path: open_code(copy_of(path) or path)
sys.addaudithook(run_patched_script)
