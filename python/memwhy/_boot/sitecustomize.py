"""Loads the probe as Python starts, then gives way to the program's own `sitecustomize`.

`memwhy run` puts this folder on PYTHONPATH. Any Python may read this file, 2.7 included, so its types are in strings
and comments. It imports only what the interpreter has loaded already or has built in.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

HERE = os.path.dirname(os.path.abspath(__file__))


def why_unsupported():
    # type: () -> str | None
    version = "Python %d.%d" % tuple(sys.version_info[:2])
    if tuple(sys.version_info) < (3, 10):
        return version + " is too old for the probe, which needs 3.10 or later"
    if sys.implementation.name != "cpython":
        return "the probe needs CPython, and this is " + sys.implementation.name
    if "t" in sys.abiflags or hasattr(sys, "getobjects"):
        return "the probe does not know the layout of this free-threaded or reference-tracing " + version
    return None


def load_probe(boot_folder):
    # type: (str) -> Any
    import _imp
    from _frozen_importlib import ModuleSpec

    library = os.path.join(boot_folder, "..", "_probe.abi3.so")
    probe = _imp.create_dynamic(ModuleSpec("memwhy._probe", None, origin=library))
    _imp.exec_dynamic(probe)
    return probe


class Sample:
    def __init__(self):
        # type: () -> None
        self.value = HERE


def make_samples():
    # type: () -> dict[str, Any]
    """One object of each kind that the probe reads by offsets. It proves them on these before it reads any other."""
    counter = iter(range(0, 70, 10))

    def function():
        # type: () -> Any
        count = next(counter)
        for _ in (1, 2):
            yield lambda: count

    def fail():
        # type: () -> None
        error = KeyError()
        error.__cause__ = ValueError()
        raise error

    generator = function()
    next(generator)
    next(counter)
    samples = {"function": function, "generator": generator, "instance": Sample(), "counter": counter, "module": os}
    try:
        fail()
    except KeyError as error:
        samples["error"] = error
    return samples


def start_with_samples(samples, options, probe):
    # type: (dict[str, Any], dict[str, object], Any) -> bool
    samples["frame"] = sys._getframe()
    try:
        return bool(probe.start(samples, options))
    finally:
        # These are in cycles, which would keep the callers' frames.
        samples["error"].__traceback__.tb_next.tb_frame.clear()
        samples.clear()


def start_probe(options, probe):
    # type: (dict[str, object], Any) -> None
    import atexit

    if start_with_samples(make_samples(), options, probe):
        atexit.register(probe.finish)
        os.register_at_fork(
            before=probe.before_fork,
            after_in_parent=probe.after_fork_in_parent,
            after_in_child=probe.after_fork_in_child,
        )


def number_in(*variables):
    # type: (*str) -> int | None
    numbers = [int(os.environ[name]) for name in variables if os.environ.get(name, "").isdecimal()]
    return numbers[0] if numbers and numbers[0] < 1 << 31 else None


def gather_options(destination, clock_origin, backup=None):
    # type: (str, float | None, str | None) -> dict[str, object]
    interval = os.environ.get("MEMWHY_WALK_EVERY")
    return {
        "destination": destination,
        "clock_origin": clock_origin,
        "backup": backup,
        "standard_library": os.path.dirname(os.__file__).encode(errors="replace").decode(),
        "python_executable": (sys.executable or "").encode(errors="replace").decode(),
        "python_version": sys.version.split()[0],
        "ranks": {
            "rank": number_in("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"),
            "local_rank": number_in("LOCAL_RANK"),
            "node_rank": number_in("NODE_RANK"),
            "slurm_task": number_in("SLURM_PROCID") if (number_in("SLURM_STEP_NUM_TASKS") or 0) > 1 else None,
        },
        "look_interval": float(interval) if interval else None,
        "is_for_fit": clock_origin is not None and "MEMWHY_TRACE" in os.environ,
    }


def parts_folders():
    # type: () -> list[str]
    """The program may have cleared the first, and both go when the run ends."""
    return [os.environ[name] for name in ("MEMWHY_PARTS", "MEMWHY_BACKUP") if os.path.isdir(os.environ.get(name, ""))]


def leave_note(text):
    # type: (str) -> None
    try:
        with open(os.path.join(parts_folders()[-1], "python%d.%d.note" % tuple(sys.version_info[:2])), "w") as note:
            note.write(text)
    except Exception:
        # Nothing that goes wrong here may disturb the program.
        pass


def use_patched_sources():
    # type: () -> None
    """Under this name its frames pass for the interpreter's own, which they stand in for."""
    with open(os.path.join(HERE, "patched.py")) as file:
        exec(compile(file.read(), "<memwhy runpy>", "exec"), {"__name__": "memwhy_patched"})


def main():
    # type: () -> None
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    sys.path_importer_cache.pop(HERE, None)
    reason = why_unsupported()
    if reason is None and "MEMWHY_PATCHED" in os.environ:
        use_patched_sources()
    if reason is None and parts_folders():
        try:
            parts, backup = os.environ["MEMWHY_PARTS"], os.environ.get("MEMWHY_BACKUP")
            start_probe(gather_options(parts, float(os.environ["MEMWHY_CLOCK"]), backup), load_probe(HERE))
        except Exception as error:
            # A second interpreter in the same process cannot load the probe, and need not.
            reason = None if "subinterpreter" in str(error) else "the probe did not load (%s)" % error
    if reason is not None:
        leave_note(reason)


# The package imports this file too, under another name, to start the probe where there is no `memwhy run`.
if __name__ == "sitecustomize":
    main()
    # Python 2 would clear this module's globals along with its last reference.
    this_module = sys.modules.pop("sitecustomize", None)
    # If there is no other, `site` takes the ImportError as it would without memwhy.
    __import__("sitecustomize")
