"""`%memwhy` and `%%memwhy`."""

from __future__ import annotations

import inspect
import linecache
from typing import Any

from . import _cells
from ._calls import watch, why


def register_magics(shell: Any) -> None:
    from IPython.display import display

    def memwhy(line: str, cell: str | None = None) -> None:
        """Tell where the memory went.

        %memwhy             the verdict on the whole kernel, its ledgers and its largest holders
        %memwhy STATEMENT   what the statement left behind, and what made its peak
        %%memwhy            the same for the rest of the cell
        """
        code = line if cell is None else cell
        if not code.strip():
            display(why())
            return
        lines_before = 0 if cell is None else 1 + code[: len(code) - len(code.lstrip())].count("\n")
        with watch() as watched:
            error = _run_as_part_of_cell(shell, code, lines_before)
        # Returning the report would put it in `Out`.
        display(watched.report)
        if error:
            # The cell has to fail too, so that the ones after it do not run. Its traceback has been shown.
            error._render_traceback_ = list
            raise error

    shell.register_magic_function(memwhy, magic_kind="line_cell")


def _run_as_part_of_cell(shell: Any, code: str, lines_before: int) -> Any:
    """Returns the error that it raised, if any."""
    frame = inspect.currentframe()
    while frame and not _cells.name_of(shell, frame.f_code.co_filename):
        frame = frame.f_back
    name = frame and _cells.name_of(shell, frame.f_code.co_filename)
    result = shell.run_cell(code)
    text = shell.transform_cell(code).strip()
    for file in list(linecache.cache) if name else []:
        if name and _cells.name_of(shell, file) and "".join(linecache.getlines(file)).strip() == text:
            _cells.magic_bodies[file] = (name, lines_before)
    return result.error_before_exec or result.error_in_exec
