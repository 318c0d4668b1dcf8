"""Starts the probe in a process that `memwhy attach` has reached.

It runs as a pending call, between two of the program's instructions. So it imports nothing, binds no name of the
program's and raises nothing of its own. The caller gives it `LANDING`, the folder that memwhy made for this, and runs it
once more with `ERROR` if it raised.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    LANDING: str = ""
    ERROR: BaseException | None = None

BOOT = f"{LANDING}/memwhy/_boot"


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def load_boot() -> "dict[str, Any]":
    names: dict[str, Any] = {"__name__": "memwhy_boot", "__file__": f"{BOOT}/sitecustomize.py"}
    exec(compile(read(names["__file__"]), "<memwhy boot>", "exec"), names)
    return names


def is_the_programs(error: BaseException) -> bool:
    """Whether a signal handler raised it."""
    link = error.__traceback__
    while link and link.tb_frame.f_code.co_filename.startswith(("<memwhy", "<string>", "<frozen", os.__file__)):
        link = link.tb_next
    return link is not None or not isinstance(error, Exception)


def refuse(parts: str, reason: str) -> None:
    with open(f"{parts}/{os.getpid()}.refused", "wb") as file:
        file.write(reason.encode(errors="replace"))


def main() -> None:
    boot = load_boot()
    settings = boot["parse_settings"](os.fsdecode(read(f"{LANDING}/settings")))
    parts, unsupported = settings["MEMWHY_PARTS"], boot["why_unsupported"]()
    if unsupported:
        return refuse(parts, f"cannot be entered: {unsupported}")
    if ERROR is not None and not is_the_programs(ERROR):
        # The probe's own refusals are whole sentences.
        return refuse(parts, str(ERROR) if type(ERROR) is RuntimeError else f"could not load the probe ({ERROR})")
    probe = boot["load_probe"](boot["loaded_boot_folder"]() or BOOT)
    if not hasattr(probe, "raise_later"):
        return refuse(parts, "has an older memwhy in it; restart it to attach")
    if ERROR is not None:
        probe.raise_later(ERROR.with_traceback(None))
    elif not sys.is_finalizing():
        boot["start_probe"](boot["gather_options"](settings) | {"landing": LANDING}, probe)


main()
