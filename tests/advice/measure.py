"""Runs a function with and without a piece of advice, and fails unless the advice saves a quarter of the memory."""

import gc
import re
from pathlib import Path

import memwhy


def reached(function, cured):
    """What the function's result keeps alive."""
    return memwhy.sizeof(function(cured))["host"]


def peak(function, cured):
    with memwhy.watch(holders=False) as watch:
        function(cured)
    return watch.report.peak_bytes.get("host", 0)


def resident(function, cured):
    """For memory that no object leads to. The collector is off, as it is between its full runs."""

    def now():
        return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    memwhy.release()
    gc.disable()
    before = now()
    _result = function(cured)
    gc.enable()
    return now() - before


def saves(measure):
    def check(function):
        # The first call is for what is imported or cached on first use.
        _, after, before = (measure(function, cured) for cured in (True, True, False))
        print(f"{function.__name__}: {before >> 10} KiB, then {after >> 10} KiB")
        assert after < before * 3 / 4, function.__name__

    return check
