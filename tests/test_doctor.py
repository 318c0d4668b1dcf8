import json
import shutil
import sys

import pytest
from installations import Installation, library
from support import can_import, problems, require_python


@pytest.fixture
def env(work):
    return Installation(work)


def driver(work, version):
    folder = work.folder / f"driver-{version}"
    folder.mkdir()
    (folder / f"libcuda.so.{version}").write_bytes(library("libcuda.so.1"))
    (folder / "libcuda.so.1").symlink_to(f"libcuda.so.{version}")
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.mark.skipif(not can_import("torch"), reason="needs torch")
def test_the_real_installation_has_no_problem(work):
    result = work.memwhy("doctor", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["schema"], problems(report)) == (0, 1, [])
    assert report["torch"] == work.call(sys.executable, "-c", "import torch; print(torch.__version__)").stdout.strip()


@pytest.mark.parametrize("version", ["3.7", "3.14"])
def test_a_healthy_cuda_build_with_no_driver_is_read_without_running_any_of_it(work, version):
    env = Installation(work, require_python(version))
    env.add_torch()
    env.add_extension("torchvision", "0.26.0", ("libc10_cuda.so", "libcudart.so.13"), tag="+cu130")
    env.add("bundler", "1", {"bundler.libs/libcudart-1a2b.so.12": library("libcudart-1a2b.so.12")})
    trap = f"import os; os.mkdir({str(work.folder / 'ran')!r})\n"
    env.add("eager", "1", {"eager.pth": trap, "sitecustomize.py": trap})
    work.write(trap, "os.py")
    assert env.doctor() == []
    assert "No problem found" in env.memwhy("doctor").stdout
    assert not (work.folder / "ran").exists()


@pytest.mark.parametrize(
    ("installer", "command"),
    [
        ("pip", "{python} -m pip install --force-reinstall --no-deps torchvision==0.26.0"),
        ("uv", "uv pip install --python {python} --reinstall --no-deps --no-cache torchvision==0.26.0"),
    ],
)
def test_a_companion_for_a_newer_torch_is_replaced_by_the_installer_in_use(work, installer, command):
    env = Installation(work, name="my env é", installer=installer)
    env.add_torch()
    env.add_extension("torchvision", "0.29.2", requires=["torch (>=2.14.0)"])
    finding = env.only_finding("mismatched-build")
    assert finding["commands"] == [command.format(python=f"'{env.python}'")]
    assert finding["commands"][0] in finding["fix"]
    assert finding["commands"][0] in env.memwhy("doctor").stdout


@pytest.mark.parametrize(
    ("needs", "tag", "built_for"),
    [
        (("libc10_hip.so", "libamdhip64.so.7"), "", "ROCm"),
        (("libc10.so",), "+rocm7.1", "ROCm"),
        (("libc10_cuda.so", "libcudart.so.13"), "", "CUDA 13"),
    ],
)
def test_a_build_for_another_accelerator_is_one_finding(env, needs, tag, built_for):
    env.add_torch("2.7.1+cu126", "12.6")
    env.add_extension("torchvision", "0.22.1", needs, tag=tag)
    finding = env.only_finding("mismatched-build")
    assert f"built for {built_for}," in finding["summary"]
    assert finding["commands"][0].endswith("torchvision==0.22.1 --index-url https://download.pytorch.org/whl/cu126")


def test_an_extension_that_pins_nothing_is_caught_by_the_functions_that_it_calls(env):
    env.add_torch()
    env.add_extension("fast-attn", "2.0", calls="_ZNK3c106Device5newerEv")
    finding = env.only_finding("mismatched-build")
    assert "c10::Device::newer" in finding["evidence"][0]["text"]
    assert finding["commands"][0].endswith("--no-build-isolation --no-binary fast-attn fast-attn==2.0")


def test_what_still_imports_is_a_note(env):
    env.add_torch()
    env.add("trainer", "1", {"trainer.py": ""}, ["torch<2.5", "torch==1.0; extra == 'old'"])
    env.add("portable", "1", {"portable.py": ""}, ["torch<2; sys_platform == 'darwin'", "torch; os_name == 'posix'"])
    assert env.only_finding("mismatched-build", "note")["package"] == "trainer"


def test_a_package_with_a_module_for_each_build_needs_only_one_that_fits(env):
    env.add_torch(cuda=None)
    modules = {"cpu": "libc10.so", "cuda12": "libc10_cuda.so", "rocm7": "libc10_hip.so"}
    env.add("addon", "1", {f"addon/_{name}.so": library(name, (need,)) for name, need in modules.items()})
    assert env.doctor() == []


def test_conda_records_give_requirements_and_commands(env):
    env.record_in_conda("pytorch", "2.11.0", env.add_torch(cuda=None))
    env.record_in_conda(
        "torchvision", "0.28.0", env.add_extension("torchvision", "0.28.0"), ["pytorch >=2.13,<2.14.0a0"]
    )
    command = f"mamba install -y -p {env.prefix} torchvision pytorch=2.11.0 -c conda-forge"
    assert env.only_finding("mismatched-build")["commands"][-1] == command


@pytest.mark.parametrize("damage", ["deleted", "cut", "uninstalled"])
def test_a_library_that_torch_needs(env, damage):
    env.add_torch()
    env.add_extension("torchvision", "0.26.0", ("libc10_cuda.so", "libcudart.so.13"))
    runtime = env.site / "nvidia/cuda_runtime/lib/libcudart.so.13"
    runtime.write_bytes(runtime.read_bytes()[:2000]) if damage == "cut" else runtime.unlink()
    if damage == "uninstalled":
        shutil.rmtree(next(env.site.glob("nvidia_*.dist-info")))
    finding = env.only_finding("missing-library")
    assert "libcudart.so.13" in finding["summary"]
    assert finding["commands"][0].endswith(" nvidia-cuda-runtime-cu13==13.0")
    assert ("--force-reinstall" in finding["commands"][0]) == (damage != "uninstalled")


@pytest.mark.parametrize("own_path", ["rpath", "runpath", None])
@pytest.mark.parametrize("on_library_path", [False, True])
def test_libraries_are_found_exactly_when_the_loader_finds_them(work, env, own_path, on_library_path):
    """An RPATH also serves what its libraries need, and a RUNPATH does not."""
    folder = work.folder / "vendor"
    folder.mkdir()
    (folder / "libouter.so").write_bytes(library("libouter.so", ("libinner.so",)))
    (folder / "libinner.so").write_bytes(library("libinner.so"))
    module = library("_core", ("libouter.so",), **({own_path: "$ORIGIN/../../../../../vendor"} if own_path else {}))
    [path, *_] = env.add("codec", "1", {"codec/_core.abi3.so": module})
    variables = {"LD_LIBRARY_PATH": str(folder) if on_library_path else ""}
    loads = work.call(env.python, "-c", f"import ctypes; ctypes.CDLL({str(path)!r})", env=variables).returncode == 0
    assert loads == (on_library_path or own_path == "rpath")
    assert [finding["cause"] for finding in env.doctor(**variables)] == ([] if loads else ["missing-library"])


def test_a_library_that_is_too_old(env):
    def provider(version):
        return ("libz9.so", (), None, None, "void f() {}", f"{version} {{ global: f; }};")

    module = library("_core", (provider("Z_2"),), rpath="$ORIGIN", source="void f(); void g() { f(); }")
    env.add("codec", "1", {"codec/_core.abi3.so": module, "codec/libz9.so": library(*provider("Z_1"))})
    assert "needs Z_2" in env.only_finding("missing-library")["evidence"][0]["text"]


def test_an_optional_back_end_is_a_note_unless_it_is_always_imported(env):
    modules = {"audio/_core.so": library("_core"), "audio/_video.so": library("_video", ("libabsent.so.58",))}
    env.add("audio", "1", {**modules, "audio/__init__.py": "try:\n    from . import _video\nexcept ImportError: ..."})
    env.only_finding("missing-library", "note")
    (env.site / "audio/__init__.py").write_text("from . import _video")
    env.only_finding("missing-library")


def test_the_cuda_packages_of_an_earlier_torch(env):
    shared = {"nvidia/cudnn/lib/libcudnn.so.9": library("libcudnn.so.9")}
    env.add("nvidia-cudnn-cu12", "9.1", shared)
    env.add("nvidia-cublas-cu12", "12.4", {"nvidia/cublas/lib/libcublas.so.12": bytes(3 << 20)})
    env.add("nvidia-cudnn-cu13", "9.19", shared)
    env.add("nvidia-cublas", "13.1", {"nvidia/cu13/lib/libcublas.so.13": library("libcublas.so.13")})
    env.add("nvidia-ml-py", "12.5", {"pynvml.py": ""})
    env.add_torch()
    finding = env.only_finding("duplicate-install")
    assert finding["bytes"] >> 20 == 3
    assert finding["commands"] == [
        f"{env.python} -m pip uninstall -y nvidia-cublas-cu12 nvidia-cudnn-cu12",
        f"{env.python} -m pip install --force-reinstall --no-deps nvidia-cudnn-cu13==9.19",
    ]
    env.add("jax-plugin", "1", {}, ["nvidia-cublas-cu12"])
    assert "jax-plugin" in env.only_finding("duplicate-install", "note")["why"]


def test_a_second_torch_on_the_search_path_is_blamed_and_not_the_packages_that_it_upsets(work, env):
    env.add_torch()
    env.add_extension("torchvision", "0.26.0", requires=["torch==2.11.0"])
    env.add_torch("2.4.0", None, site=work.folder / "elsewhere")
    finding = env.only_finding("duplicate-install", PYTHONPATH=f"{work.folder / 'elsewhere'}:/opt/mine")
    assert finding["commands"] == ["export PYTHONPATH=/opt/mine"]
    assert env.doctor(PYTHONPATH=str(env.site)) == []


@pytest.mark.parametrize("first", ["conda", "pip"])
def test_one_torch_written_over_another(env, first):
    files = env.add_torch("2.4.0", None)
    if first == "conda":
        env.record_in_conda("pytorch", "2.4.0", files)
        shutil.rmtree(env.site / "torch-2.4.0.dist-info")
    env.add_torch("2.11.0", None)
    finding = env.only_finding("duplicate-install")
    assert ("pytorch=2.4.0=h1_0" if first == "conda" else "torch-2.4.0.dist-info") in finding["fix"]


def test_the_driver_must_be_of_the_builds_major_version(work, env):
    env.add_torch()
    assert env.doctor(**driver(work, "580.65.06")) == []
    finding = env.only_finding("driver-too-old", **driver(work, "550.54.15"))
    assert "needs driver 580" in finding["summary"]
    assert finding["commands"][0].endswith("uninstall -y torch nvidia-cuda-runtime-cu13")
    assert finding["commands"][1].endswith("'torch<=2.11.0' --index-url https://download.pytorch.org/whl/cu126")


@pytest.mark.parametrize(
    ("capability", "version", "cause", "index"),
    [
        (70, "570.133.20", "driver-too-old", "cu126"),
        (120, "570.133.20", "driver-too-old", "cu128"),
        (61, "580.65.06", "mismatched-build", "cu126"),
        (89, "580.65.06", None, None),
    ],
)
def test_the_build_that_is_advised_has_kernels_for_the_card(work, env, mock_card, capability, version, cause, index):
    env.add_torch()
    with open(env.site / "torch/lib/libtorch_python.so", "ab") as bindings:
        bindings.write(b"\0sm_90a\0sm_75 sm_80 sm_86 sm_90 sm_100 sm_120\0")
    folders = f"{driver(work, version)['LD_LIBRARY_PATH']}:{mock_card['LD_LIBRARY_PATH']}"
    found = env.doctor(LD_LIBRARY_PATH=folders, MOCK_CAPABILITY=str(capability))
    assert [(each["cause"], each["commands"][-1].rpartition("/")[2]) for each in found] == [(cause, index)] * bool(
        cause
    )
    assert any("Upgrade the driver" in each["advice"] for each in found) == (capability == 120)


def test_eager_loading_by_choice_and_by_age(work, env):
    env.add_torch()
    finding = env.only_finding("eager-module-loading", CUDA_MODULE_LOADING="EAGER")
    assert finding["commands"] == ["export CUDA_MODULE_LOADING=LAZY"]
    old = Installation(work, name="old")
    old.add_torch("1.12.1", "11.3")
    finding = old.only_finding("eager-module-loading", CUDA_MODULE_LOADING="LAZY")
    assert finding["commands"][-1].endswith("'torch>=2.0' --index-url https://download.pytorch.org/whl/cu118")


def test_damaged_metadata_and_files_are_read_as_far_as_they_go(env):
    env.add_torch()
    env.add("odd", "1", {"odd/_a.so": b"\x7fELF\x02\x01\x01" + b"\xff" * 40, "odd/_b.so": b"", "odd/é, x.py": ""})
    (env.site / "odd-1.dist-info/METADATA").write_bytes(b"\xff\0Requires-Dist\nRequires-Dist: [;\n")
    (env.site / "empty.dist-info").mkdir()
    (env.prefix / "conda-meta").mkdir()
    (env.prefix / "conda-meta/cut.json").write_text('{"name": ')
    assert env.doctor() == []


@pytest.mark.parametrize("verb", ["doctor", "size"])
@pytest.mark.parametrize("python", ["/no/such/python", "/bin/true"])
def test_what_is_not_a_python_is_refused(work, verb, python):
    result = work.memwhy(verb, "--python", python)
    assert (result.returncode, result.stdout) == (2, "")
    assert python in result.stderr
    assert "give --python" in result.stderr


@pytest.mark.slow
def test_a_real_torchvision_that_is_too_new_is_caught_and_mended(work):
    env = Installation(work)
    install = [sys.executable, "-m", "pip"] if can_import("pip") else ["pip"]
    install += ["--python", env.python, "install", "--quiet"]
    assert work.call(*install, "pip", "torch==2.11.0", "torchvision", timeout=1800).returncode == 0
    assert env.doctor() == []
    assert work.call(*install, "--no-deps", "--upgrade", "torchvision").returncode == 0
    for command in env.only_finding("mismatched-build")["commands"]:
        assert work.call("bash", "-c", command).returncode == 0
    assert env.doctor() == []
    assert work.call(env.python, "-c", "import torchvision").returncode == 0
