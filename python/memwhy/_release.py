"""Gives back memory that is only cached."""

from __future__ import annotations

import ctypes
import gc
import os
from collections.abc import Callable

from . import _connection
from ._boot import sitecustomize as boot


def release() -> dict[str, int]:
    """Give back what is only cached, and return the bytes that each step gave.

    `garbage` is what collecting cycles gave, on the host and in GPU tensors; `workspaces` and `cuda-cache` are on the
    GPU; `pinned` and `malloc` are on the host. Bytes that one step frees into a cache count again when a later step
    empties that cache. Nothing that is still referred to is touched, and CUDA is not started. The workspaces stay if
    the program has a CUDA graph, which may use them.
    """
    torch = boot.torch_with_cuda_started()

    def on_gpus(counter: str) -> int:
        return sum(getattr(torch.cuda, counter)(index) for index in range(torch.cuda.device_count())) if torch else 0

    def call(name: str) -> None:
        getattr(torch and torch._C, name, lambda: None)()

    def drop_workspaces() -> None:
        if torch and not _may_have_cuda_graph():
            # Waiting for a GPU that is not in use would make a context on it.
            for index in filter(torch.cuda.memory_reserved, range(torch.cuda.device_count())):
                torch.cuda.synchronize(index)
            call("_cuda_clearCublasWorkspaces")

    return {
        "garbage": _fall(lambda: _resident() + on_gpus("memory_allocated"), gc.collect),
        "workspaces": _fall(lambda: on_gpus("memory_allocated"), drop_workspaces),
        "cuda-cache": _fall(lambda: on_gpus("memory_reserved"), lambda: call("_cuda_emptyCache")),
        "pinned": _fall(_resident, lambda: call("_host_emptyCache")) if torch else 0,
        "malloc": _fall(_resident, _trim_malloc),
    }


def _fall(measure: Callable[[], int], step: Callable[[], object]) -> int:
    before = measure()
    step()
    return max(before - measure(), 0)


def _may_have_cuda_graph() -> bool:
    """A graph has the workspace's address built in, and would write to freed memory."""
    try:
        return bool(_connection.current().probe.has_instance("torch._C._CUDAGraph"))
    except (MemoryError, RuntimeError):
        return True


def _resident() -> int:
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _trim_malloc() -> None:
    process = ctypes.CDLL(None)
    if hasattr(process, "mallctl"):
        # jemalloc's number for all arenas.
        process.mallctl(b"arena.4096.purge", None, None, None, ctypes.c_size_t(0))
    if hasattr(process, "MallocExtension_ReleaseFreeMemory"):
        process.MallocExtension_ReleaseFreeMemory()
    if hasattr(process, "malloc_trim"):
        process.malloc_trim(ctypes.c_size_t(0))
