import os
import shutil
import sys

import pytest
from installations import Installation, library, padded
from support import MIB, TESTS, can_import, machine_lacks

SERVER = """
import ctypes, importlib.metadata, os
importlib.metadata.version("checked")
ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libengine.so"))
"""


@pytest.fixture
def env(work):
    return Installation(work)


def record(env, source):
    result = env.work.run("--python", env.python, env.work.write(source))
    return result, env.size("--used-by", "run.memwhy")


def disk_use(work, folder):
    return int(work.call("du", "-sb", folder).stdout.split()[0])


def with_field(survey, field, value):
    return {package["name"] for package in survey["packages"] if package[field] is value}


def test_the_total_is_that_of_du_and_the_packages_add_up_to_it(work, env):
    [weights, *_] = env.add("big", "1", {"big/weights": os.urandom(12 * MIB), "big/__init__.py": ""})
    env.add("small", "1", {"small.py": "", "libsmall.so.1": padded("libsmall.so.1", 11)})
    os.link(weights, env.prefix / "hard-link")
    (env.site / "loop").symlink_to(env.site)
    (env.site / os.fsdecode(b"not-utf8-\xff")).write_bytes(bytes(MIB))
    survey = env.size()
    assert survey["total_bytes"] == pytest.approx(disk_use(work, env.prefix), rel=0.01)
    assert sum(package["bytes"] for package in survey["packages"]) + survey["other_bytes"] == survey["total_bytes"]
    packages = [(package["name"], package["bytes"] // MIB, package["used"]) for package in survey["packages"]]
    assert packages == [("big", 12, None), ("small", 11, None)]
    assert [library["package"] for library in survey["libraries"]] == ["small"]


def test_identical_files_and_caches_are_listed_and_nothing_is_deleted(work, env):
    content = os.urandom(2 * MIB)
    env.add("a", "1", {"a/model": content, "a/almost": content[:-1] + bytes([content[-1] ^ 1])})
    env.add("b", "1", {"b/model": content})
    (work.folder / ".cache/pip").mkdir(parents=True)
    (work.folder / ".cache/pip/wheel").write_bytes(bytes(3 * MIB))
    os.link(env.site / "a/almost", work.folder / ".cache/pip/in-use")
    before = sorted(work.folder.rglob("*"))
    survey = env.size()
    [identical] = survey["identical"]
    assert (identical["paths"], identical["bytes"]) == ([f"{env.site}/a/model", f"{env.site}/b/model"], 2 * MIB)
    assert [cache["bytes"] for cache in survey["caches"] if cache["name"] == "pip"] == [3 * MIB]
    assert "pip cache purge" in env.memwhy("size").stdout
    assert sorted(work.folder.rglob("*")) == before

    (env.site / "linked").symlink_to(work.folder / ".cache/pip/wheel")
    assert "pip" not in [cache["name"] for cache in env.size()["caches"]]


def test_only_what_nothing_can_need_is_listed_and_the_program_runs_without_it(work, env):
    opens = 'const char *for_this_cpu = "libkernels_avx512.so.2";'
    engine = library("libengine.so", ("libblas.so.3",), rpath="$ORIGIN/../vendor/blas", source=opens)
    files = {
        "server/__init__.py": SERVER,
        "server/libengine.so": engine,
        "server/libspare.so": padded("libspare.so", 2),
        "server/libkernels_avx512.so.2": padded("libkernels_avx512.so.2", 2),
        "server/lazy/_codec.abi3.so": padded("_codec", 2, needs=("libcodec.so",)),
        "server/libcodec.so": padded("libcodec.so", 2),
        "server/shared.txt": "of two packages",
        "server/lazy/features.py": "HAS_JIT = importlib.util.find_spec('jit') is not None",
    }
    env.add("server", "1", files, ["checked", "compiler", "blas"])
    env.add("blas", "1", {"vendor/blas/libblas.so.3": padded("libblas.so.3", 2)})
    env.add("checked", "1", {"checked.py": ""}, ["its-requirement"])
    env.add("its-requirement", "1", {"its_requirement.py": ""})
    env.add("compiler", "1", {"compiler/__init__.py": "", "compiler/blob": bytes(4 * MIB)})
    env.add("cloud-storage", "1", {"cloud/storage/__init__.py": ""})
    env.add("cloud-queue", "1", {"cloud/queue/__init__.py": ""})
    env.add("in-child", "1", {"in_child.py": ""})
    env.add("jit", "1", {"jit.py": ""})
    env.add("rarely", "1", {"rarely.py": ""})
    env.add("fonts", "1", {"fonts/sans.ttf": "data"})
    env.add("overlapping", "1", {"overlapping.py": "", "server/shared.txt": "of two packages"})
    env.add("tool", "1", {"tool.py": "", "../../../bin/convert": "#!/bin/sh\n"})
    (env.prefix / "bin/convert").chmod(0o755)
    program = """
        import os, subprocess, sys
        import cloud.storage, server.lazy
        subprocess.run([sys.executable, "-c", "import in_" + "child"], check=True)
        subprocess.run([os.path.join(sys.prefix, "bin", "convert")], check=True)
        def on_error():
            import rarely
    """
    result, survey = record(env, program)
    assert result.returncode == 0, result.stderr
    removable = survey["removable"]
    assert removable["packages"] == ["compiler", "cloud-queue"]
    assert [file["path"] for file in removable["files"]] == [f"{env.site}/server/libspare.so"]
    assert removable["worth_trying"] == ["jit"]
    assert removable["bytes"] // MIB == 6
    assert with_field(survey, "used", True) == {"server", "blas", "checked", "cloud-storage", "in-child", "tool"}
    assert removable["commands"][0] == f"{env.python} -m pip uninstall -y compiler cloud-queue"
    assert removable["commands"][1] in env.memwhy("size", "--used-by", "run.memwhy").stdout

    for folder in ["compiler", "compiler-1.dist-info", "cloud/queue", "cloud_queue-1.dist-info"]:
        shutil.rmtree(env.site / folder)
    assert work.call("sh", "-c", removable["commands"][1]).returncode == 0
    assert work.call(env.python, "program.py").returncode == 0

    env.add("newcomer", "1", {"newcomer.py": ""})
    assert env.size("--used-by", "run.memwhy")["removable"]["commands"] == []


def test_conda_packages_stay_if_imported_or_required_and_go_by_conda(env):
    (env.site / "bare.py").write_text("")
    env.record_in_conda("bare", "1", [env.site / "bare.py"], ["runtime", "spare"])
    (env.prefix / "lib/libruntime.so").write_bytes(library("libruntime.so"))
    env.record_in_conda("runtime", "1", [env.prefix / "lib/libruntime.so"])
    env.record_in_conda("spare", "1", env.add("py-spare", "1", {"spare.py": ""}))
    assert record(env, "__import__('ba' + 're')")[1]["removable"]["commands"] == [
        f"mamba remove -y --force -p {env.prefix} spare"
    ]


@pytest.mark.parametrize("ending", ["raise ValueError", "os.execv('/bin/true', ['true'])", "os.kill(os.getpid(), 9)"])
def test_a_run_that_was_cut_short_gives_no_list(env, ending):
    env.add("later", "1", {"later.py": ""})
    _, survey = record(env, f"import os, time\ntime.sleep(0.8)\n{ending}")
    assert (survey["removable"], with_field(survey, "used", None)) == (None, {"later"})
    assert "Record it to its end" in survey["caveats"][0]


def test_a_server_stopped_with_ctrl_c_gives_one(env):
    env.add("later", "1", {"later.py": ""})
    assert record(env, "raise KeyboardInterrupt")[1]["removable"]["packages"] == ["later"]


def test_a_snapshot_says_what_it_lacks(env):
    survey = env.size("--used-by", TESTS / "snapshots/healthy.pickle.gz")
    assert survey["removable"] is None
    assert "does not say what the program imported" in survey["caveats"][0]


def test_a_recording_serves_for_a_copy_but_not_for_another_installation(work, env):
    copy, other = Installation(work, name="copy"), Installation(work, name="other")
    for each, version in [(env, "1"), (copy, "1"), (other, "2")]:
        each.add("server", version, {"server.py": ""})
        each.add("spare", "1", {"spare.py": ""})
    record(env, "import server")
    assert copy.size("--used-by", "run.memwhy")["removable"]["packages"] == ["spare"]
    result = other.memwhy("size", "--used-by", "run.memwhy")
    assert result.returncode == 2
    assert f"it had server 1, and this one has 2; pass `--python {env.python}`" in result.stderr


@pytest.mark.slow
@pytest.mark.skipif(not can_import("transformers") or sys.prefix == sys.base_prefix, reason="needs transformers")
@pytest.mark.parametrize(
    "program",
    [
        "import torch; print(torch.nn.Conv2d(3, 8, 3)(torch.rand(1, 3, 8, 8)).shape)",
        """
        import torch, transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=24))
        print(model.generate(torch.ones(1, 3, dtype=int), max_new_tokens=3).shape)
        """,
    ],
    ids=["torch", "transformers"],
)
def test_a_copy_of_the_real_installation_runs_the_program_without_what_is_listed(work, env, program):
    shutil.rmtree(env.site)
    real_site = next(folder for folder in sys.path if folder.startswith(sys.prefix) and folder.endswith("-packages"))
    if work.call("cp", "-al", real_site, env.site).returncode != 0:
        machine_lacks("a temporary folder on the same file system")
    recorded, survey = record(env, program)
    assert survey["total_bytes"] == pytest.approx(disk_use(work, env.prefix), rel=0.03)
    for command in survey["removable"]["commands"]:
        assert work.call("bash", "-c", command).returncode == 0
    assert survey["total_bytes"] - disk_use(work, env.prefix) == pytest.approx(survey["removable"]["bytes"], rel=0.05)
    assert work.call(env.python, "program.py").stdout == recorded.stdout != ""
