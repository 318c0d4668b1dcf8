"""The ways in which memwhy is installed, each doing the main job outside the checkout."""

import json
import re
import shutil
import sys

import pytest
from support import MIB, TESTS, find_python, problems
from targets import LEAK as GROWN
from targets import running

pytestmark = pytest.mark.slow

LEAK = "import time\nkept = []\nfor _ in range(60):\n    kept.append(b'1' * (2 << 20)); time.sleep(0.03)\n"
STEPS = """
    import sys, torch
    model = torch.nn.Linear(8, 1024)
    while True:
        model(torch.ones(int(sys.argv[1]), 256, 8)).relu().sum().backward()
"""


def assert_installs_and_works(work, requirement, python):
    assert work.call(python, "-m", "venv", "--clear", "env").returncode == 0
    installed = work.call("env/bin/pip", "install", requirement, timeout=1200)
    assert installed.returncode == 0, installed.stderr
    result = work.call("env/bin/memwhy", "run", "-o", "run.memwhy", work.write(LEAK), env={"VIRTUAL_ENV": ""})
    assert "problem[growing-holder]" in result.stderr
    assert [finding["holder"] for finding in problems(work.report())] == ["kept[*]"]

    with running(work, GROWN, python) as target:
        attached = work.call("env/bin/memwhy", "attach", "--for", 2, target.pid)
    assert "store.items[*]" in attached.stdout.partition("problem[growing-holder]")[2], attached


def assert_fits(work):
    """The program's Python has PyTorch, and the installed memwhy's has none."""
    options = ["--json", "--python", sys.executable, "--at", 64]
    result = work.call("env/bin/memwhy", "fit", *options, work.write(STEPS), "{}")
    assert result.returncode == 0, result.stderr
    (prediction,) = json.loads(result.stdout)["predictions"]
    assert 64 * MIB < prediction["allocated_bytes"] < 4 * 64 * MIB


def assert_works_as_a_tool(work, requirement):
    """The script imports what only the project's own environment has."""
    uv = shutil.which("uv") or TESTS.parent / ".venvs/uv/bin/uv"
    variables = {
        "VIRTUAL_ENV": "",
        "UV_TOOL_DIR": str(work.folder / "tools"),
        "UV_TOOL_BIN_DIR": str(work.folder / "bin"),
    }
    assert work.call(uv, "venv", "--python", sys.executable).returncode == 0
    (packages,) = work.folder.glob(".venv/lib/*/site-packages")
    (packages / "of_the_project.py").touch()
    script = work.write("import of_the_project\n" + LEAK)

    def assert_diagnoses(*memwhy):
        result = work.call(*memwhy, "run", "-o", "run.memwhy", script, env=variables, timeout=1200)
        assert (result.returncode, "held by    kept[*]" in result.stderr) == (0, True), result.stderr

    for mode in ("copy", "symlink"):
        installed = work.call(
            uv, "tool", "install", "--force", "--link-mode", mode, requirement, env=variables, timeout=1200
        )
        assert installed.returncode == 0, installed.stderr
        assert_diagnoses("bin/memwhy")
    variables["UV_TOOL_DIR"] = str(work.folder / "no-tools")
    assert_diagnoses(uv, "tool", "run", "--from", requirement, "memwhy")


def test_uv_installs_it_as_a_tool_from_git(work):
    assert_works_as_a_tool(work, f"git+file://{TESTS.parent}")


def test_pip_installs_from_git(work):
    assert_installs_and_works(work, f"git+file://{TESTS.parent}", sys.executable)
    assert_fits(work)


def test_the_release_files_suit_an_old_linux_and_every_python(work):
    built = work.call(TESTS.parent / "scripts/release", timeout=1800)
    assert built.returncode == 0, built.stderr
    (wheel,), (binary,) = (list(TESTS.parent.glob(f"dist/{pattern}")) for pattern in ("*.whl", "*-linux"))
    assert "cp310-abi3-manylinux_2_17" in wheel.name.replace("manylinux2014_x86_64.", "")
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", binary.read_bytes()))) <= 17
    for python in filter(None, map(find_python, ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])):
        assert_installs_and_works(work, wheel, python)
    assert_fits(work)
    assert_works_as_a_tool(work, wheel)
