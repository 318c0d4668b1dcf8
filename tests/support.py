"""Runs the installed memwhy as a user would."""

import functools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

MIB = 1 << 20
TESTS = Path(__file__).parent
MEMWHY = os.environ.get("MEMWHY_UNDER_TEST") or str(Path(sys.executable).parent / "memwhy")
HAS_GPU = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
ENVIRONMENT = {
    **os.environ,
    "OMP_NUM_THREADS": "1",
    "VIRTUAL_ENV": sys.prefix,
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
}
MACHINE_LACKS = "this machine lacks"


def machine_lacks(what):
    """Skips a test for want of something that cannot be installed. CI allows no other skip."""
    pytest.skip(f"{MACHINE_LACKS} {what}")


@functools.cache
def find_python(version):
    """From PATH, pyenv, or the folders in MEMWHY_TEST_PYTHONS."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin")
    folders = [*os.environ.get("MEMWHY_TEST_PYTHONS", "").split(":"), *map(str, pyenv), os.environ["PATH"]]
    python = shutil.which(f"python{version}", path=":".join(filter(None, folders)))
    return python if python and subprocess.run([python, "-c", ""], capture_output=True).returncode == 0 else None


def require_python(version):
    return find_python(version) or pytest.skip(f"Python {version} is not installed")


@functools.cache
def can_import(module):
    return subprocess.run([sys.executable, "-c", f"import {module}"], capture_output=True).returncode == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Workplace:
    """A folder in which to write programs and run them."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, source, name="program.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return name

    def call(self, *command, env=None, **options):
        options = {"capture_output": True, "text": True, "timeout": 300, "cwd": self.folder, **options}
        return subprocess.run([*map(str, command)], env={**ENVIRONMENT, **(env or {})}, **options)

    def start(self, *command, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.folder, **options}
        return subprocess.Popen([*map(str, command)], env={**ENVIRONMENT, **(env or {})}, **options)

    def memwhy(self, *arguments, **options):
        return self.call(MEMWHY, *arguments, **options)

    def run(self, *arguments, **options):
        return self.memwhy("run", "--quiet", "-o", "run.memwhy", *arguments, **options)

    def report(self, *files):
        result = self.memwhy("report", *(files or ["run.memwhy"]), "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def diagnose(self, source, *arguments, **options):
        result = self.run(*arguments, self.write(source), **options)
        assert result.returncode == 0, result.stderr
        return self.report()

    def assert_unchanged(self, source, *arguments, python=sys.executable, walk_every=0, walked=True, **options):
        """The program must do the same with memwhy as without, while walks are forced. Returns the bare run."""
        script = self.write(source)
        bare = self.call(python, script, *arguments, **options)
        observed = self.run("--python", python, "--walk-every", walk_every, script, *arguments, **options)
        exit_code = 128 - bare.returncode if bare.returncode < 0 else bare.returncode
        assert (observed.stdout, observed.stderr, observed.returncode) == (bare.stdout, bare.stderr, exit_code)
        if walked:
            self.assert_walked()
        return bare

    def assert_walked(self):
        """A test of harm would pass too if the probe had not loaded, or had turned itself off."""
        report = self.report()
        assert any(process["examined"] for process in report["processes"]), report["caveats"]
        assert not any("could not see" in caveat for caveat in report["caveats"]), report["caveats"]

    def of_looks(self, field):
        return [
            float(value) for value in re.findall(rf"\b{field}: ([\d.e-]+)", self.memwhy("dump", "run.memwhy").stdout)
        ]

    def walks(self):
        return sum(count > 0 for count in self.of_looks("objects"))


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] == "problem"]


def ledger(report, device="host", moment="last"):
    ledgers = (each for process in report["processes"] for each in process["ledgers"])
    matching = (each for each in ledgers if (each["device"], each["moment"]) == (device, moment))
    return max(matching, key=lambda each: each["total_bytes"])


def mib_of(ledger, kind, label=None):
    return sum(row["bytes"] for row in ledger["rows"] if row["kind"] == kind and label in (None, row["label"])) / MIB


def assert_explained(ledger):
    assert sum(row["bytes"] for row in ledger["rows"]) == ledger["total_bytes"]
    assert abs(mib_of(ledger, "unexplained")) <= max(16, 0.02 * ledger["total_bytes"] / MIB), ledger
