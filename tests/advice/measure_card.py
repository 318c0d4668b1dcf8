"""The measures for advice about a GPU."""

import json

import memwhy
import torch


def taken():
    """What the driver says that this process has."""
    torch.ones(1, device="cuda")
    (process,) = json.loads(memwhy.why().to_json())["processes"]
    (last,) = (each for each in process["ledgers"] if (each["device"], each["moment"]) == ("cuda:0", "last"))
    return last["total_bytes"]


def on_card(function, cured):
    memwhy.release()
    before = taken()
    _result = function(cured)
    return taken() - before


def allocated(function, cured):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function(cured)
    return torch.cuda.max_memory_allocated() - before
