"""A report, as the `memwhy` binary made it."""

from __future__ import annotations

import json
import shutil
from typing import Any

from . import _cells, _connection


class Finding(dict[str, Any]):
    """One finding, with the fields of `memwhy report --json`. They can be read as keys or as attributes."""

    cause: str
    severity: str
    device: str
    bytes: int
    holder: str | None
    kept_at: dict[str, Any] | None
    allocated_at: dict[str, Any] | None
    summary: str
    why: str
    fix: str

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Report:
    """Prints as the terminal verdict, and shows as HTML in a notebook."""

    def __init__(self, text: str, json_text: str, html: str) -> None:
        self._text, self._json, self._html = text, json_text, html

    @property
    def findings(self) -> list[Finding]:
        """Problems first, then by bytes."""
        return [Finding(fields) for fields in json.loads(self._json)["findings"]]

    @property
    def peak_bytes(self) -> dict[str, int]:
        """By device. From `watch`, the most that the block's own allocations came to; from `why`, tensors and arrays."""
        processes = json.loads(self._json)["processes"]
        return {peak["device"]: peak["bytes"] for process in processes[:1] for peak in process["peaks"]}

    def to_json(self) -> str:
        """The text that `memwhy report --json` would print."""
        return self._json

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html


def analyse(recording: str, *options: str) -> Report:
    connection, width = _connection.current(), shutil.get_terminal_size((110, 24)).columns
    arguments, cells = ["answer", f"--width={width}", *options, "--", recording], json.dumps(_cells.describe())
    answer, complaint = connection.probe.run_binary(connection.find_binary(), arguments, cells)
    if not answer:
        raise RuntimeError(complaint.strip() or "memwhy's analysis was ended by a signal")
    forms = json.loads(answer)
    return Report(forms["text"], forms["json"], forms["html"])
