"""Loads the probe as Python starts, then gives way to the program's own `sitecustomize`.

`memwhy run` puts this folder on PYTHONPATH, and `_memwhy_start.py` puts it on `sys.path` if MEMWHY_DIR is set.
Any Python may read this file, 2.7 included, so its types are in strings and comments. It imports only what the
interpreter has loaded already or has built in.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping  # noqa: F401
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


def loaded_boot_folder():
    # type: () -> str | None
    """That of a probe which this process has already. A second copy would find the first one's hooks in its way."""
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            package, is_probe, _ = line.split(None, 5)[-1].partition(b"/memwhy/_probe.abi3.so")
            if is_probe:
                return os.fsdecode(package) + "/memwhy/_boot"
    return None


def find_binary(boot_folder):
    # type: (str) -> str | None
    """The one that was installed with the probe, so that the two agree."""
    folder, name = os.path.split(boot_folder)
    binary = os.path.join(folder, "bin", "memwhy")
    return binary if os.path.isfile(binary) else find_binary(folder) if name else None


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


class AtExit:
    """`atexit` drops a function that is registered while it runs the others, and never calls it."""

    def __init__(self, probe):
        # type: (Any) -> None
        self.finish, self.getpid, self.pid = probe.finish, os.getpid, os.getpid()

    def __call__(self):
        # type: () -> None
        self.finish()

    def __del__(self):
        # type: () -> None
        # multiprocessing drops them all in a new worker.
        if self.getpid() == self.pid:
            self.finish()


def start_probe(options, probe):
    # type: (dict[str, object], Any) -> None
    if probe.wants_handlers():
        import _imp
        from _frozen_importlib import ModuleSpec

        # An import would change `sys.modules`, over which an attached program may be iterating.
        atexit = _imp.create_builtin(ModuleSpec("atexit", None))
        _imp.exec_builtin(atexit)
        atexit.register(AtExit(probe) if options["landing"] else probe.finish)
        os.register_at_fork(
            before=probe.before_fork,
            after_in_parent=probe.after_fork_in_parent,
            after_in_child=probe.after_fork_in_child,
        )
    start_with_samples(make_samples(), options, probe)


def torch_with_cuda_started():
    # type: () -> Any
    torch = sys.modules.get("torch")
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    return torch if is_initialized and is_initialized() else None


def number_in(*variables):
    # type: (*str) -> int | None
    numbers = [int(os.environ[name]) for name in variables if os.environ.get(name, "").isdecimal()]
    return numbers[0] if numbers and numbers[0] < 1 << 31 else None


def gather_options(settings):
    # type: (Mapping[str, str]) -> dict[str, object]
    """`settings` are named as the variables that `memwhy run` sets."""

    def seconds(name):
        # type: (str) -> float | None
        return float(settings[name]) if settings.get(name) else None

    return {
        "destination": settings["MEMWHY_PARTS"],
        "clock_origin": seconds("MEMWHY_CLOCK"),
        "backup": settings.get("MEMWHY_BACKUP"),
        "landing": None,
        "is_enlisted": False,
        "standard_library": os.path.dirname(os.__file__).encode(errors="replace").decode(),
        "python_executable": (sys.executable or "").encode(errors="replace").decode(),
        "python_version": sys.version.split()[0],
        "ranks": {
            "rank": number_in("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"),
            "local_rank": number_in("LOCAL_RANK"),
            "node_rank": number_in("NODE_RANK"),
            "slurm_task": number_in("SLURM_PROCID") if (number_in("SLURM_STEP_NUM_TASKS") or 0) > 1 else None,
        },
        "look_interval": seconds("MEMWHY_WALK_EVERY"),
        "max_pause": seconds("MEMWHY_MAX_PAUSE"),
        "has_cuda": torch_with_cuda_started() is not None,
        "is_traced": "MEMWHY_TRACE" in settings,
        "traces_uses": settings.get("MEMWHY_TRACE") in ("uses", "uses-to-end"),
        "traces_to_end": settings.get("MEMWHY_TRACE") == "uses-to-end",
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


def run_for_rerun(name):
    # type: (str) -> None
    """Under this file name its frames pass for the interpreter's own, which they stand in for."""
    with open(os.path.join(HERE, name + ".py")) as file:
        exec(compile(file.read(), "<memwhy runpy>", "exec"), {"__name__": "memwhy_" + name})


def end_if_outside_sandbox():
    # type: () -> None
    """A scheduler or a daemon may start the command of a rerun with its environment, but without its private writes."""
    if not os.path.exists(os.environ.get("MEMWHY_SANDBOX_MARKER", "/")):
        sys.stderr.write(
            "memwhy: this process was started where its writes cannot be kept from your files; "
            "run memwhy itself there, or pass --in-place\n"
        )
        sys.stderr.flush()
        os._exit(1)


def parse_settings(text):
    # type: (str) -> dict[str, str]
    return dict(entry.split("=", 1) for entry in text.split("\0") if entry)


def enlist(refusal):
    # type: (str | None) -> None
    """Joins this job's supervisor, which the first of its Pythons starts. One complaint speaks for the whole job."""
    try:
        if refusal is None:
            probe, binary = load_probe(HERE), find_binary(HERE) or "memwhy"
            answer, refusal = probe.enlist(binary)
            settings = parse_settings(answer)
            if "MEMWHY_PARTS" in settings:
                os.environ["MEMWHY_JOB"] = settings["MEMWHY_JOB"]
                os.environ["MEMWHY_DIR"] = settings["MEMWHY_DIR"]
                start_probe(dict(gather_options(settings), is_enlisted=True), probe)
        else:
            refusal = "memwhy: %s, so MEMWHY_DIR is ignored\n" % refusal
    except Exception as error:
        refusal = None if "subinterpreter" in str(error) else "memwhy: MEMWHY_DIR is ignored: %s\n" % error
    if refusal and sys.stderr and os.environ.get("MEMWHY_SAID") != refusal:
        os.environ["MEMWHY_SAID"] = refusal
        sys.stderr.write(refusal)


def main():
    # type: () -> None
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    sys.path_importer_cache.pop(HERE, None)
    end_if_outside_sandbox()
    reason = why_unsupported()
    if reason is None and "MEMWHY_REPEATABLE" in os.environ:
        run_for_rerun("repeatable")
    if reason is None and "MEMWHY_PATCHED" in os.environ:
        run_for_rerun("patched")
    if reason is None and "MEMWHY_RANKS" in os.environ:
        run_for_rerun("one_rank")
    if reason is None and parts_folders():
        try:
            start_probe(gather_options(os.environ), load_probe(HERE))
        except Exception as error:
            # A second interpreter in the same process cannot load the probe, and need not.
            reason = None if "subinterpreter" in str(error) else "the probe did not load (%s)" % error
    if reason is not None:
        leave_note(reason)
    if os.environ.get("MEMWHY_DIR") and not parts_folders():
        enlist(reason)


# The package and `enter.py` load this file too, under another name, to start the probe later.
if __name__ == "sitecustomize":
    main()
    # Python 2 would clear this module's globals along with its last reference.
    this_module = sys.modules.pop("sitecustomize", None)
    # If there is no other, `site` takes the ImportError as it would without memwhy.
    __import__("sitecustomize")
