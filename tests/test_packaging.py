"""The ways in which memwhy is installed, each doing the main job outside the checkout."""

import re
import sys

import pytest
from support import TESTS, find_python, problems

pytestmark = pytest.mark.slow

LEAK = "import time\nkept = []\nfor _ in range(60):\n    kept.append(b'1' * (2 << 20)); time.sleep(0.03)\n"


def assert_installs_and_works(work, requirement, python):
    assert work.call(python, "-m", "venv", "--clear", "env").returncode == 0
    installed = work.call("env/bin/pip", "install", requirement, timeout=1200)
    assert installed.returncode == 0, installed.stderr
    result = work.call("env/bin/memwhy", "run", "-o", "run.memwhy", work.write(LEAK), env={"VIRTUAL_ENV": ""})
    assert "problem[growing-holder]" in result.stderr
    assert [finding["holder"] for finding in problems(work.report())] == ["kept[*]"]


def test_pip_installs_from_git(work):
    assert_installs_and_works(work, f"git+file://{TESTS.parent}", sys.executable)


def test_the_release_files_suit_an_old_linux_and_every_python(work):
    built = work.call(TESTS.parent / "scripts/release", timeout=1800)
    assert built.returncode == 0, built.stderr
    (wheel,), (binary,) = (list(TESTS.parent.glob(f"dist/{pattern}")) for pattern in ("*.whl", "*-linux"))
    assert "cp310-abi3-manylinux_2_17" in wheel.name.replace("manylinux2014_x86_64.", "")
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", binary.read_bytes()))) <= 17
    for python in filter(None, map(find_python, ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])):
        assert_installs_and_works(work, wheel, python)
