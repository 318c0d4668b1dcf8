"""Small installations with the layout of real ones: metadata, `version.py` and ELF files that the loader can load."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from support import MEMWHY

TORCH_START = """
import ctypes, os
def _preload_cuda_deps(): ...
ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib/libtorch_global_deps.so"), ctypes.RTLD_GLOBAL)
"""
# How the C++ compiler spells c10::Device::validate().
TORCH_FUNCTION = "_ZN3c106Device8validateEv"


@functools.cache
def library(soname, needs=(), rpath=None, runpath=None, source="", versions=None):
    """The bytes of a shared library. Each of `needs` is a name, or the arguments that make that library."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-nostdlib", "-xc", "-", "-xnone", "-o", "out", f"-Wl,-soname,{soname}"]
        command.append("-Wl,--no-as-needed")
        for need in needs:
            arguments = (need,) if isinstance(need, str) else need
            Path(folder, arguments[0]).write_bytes(library(*arguments))
            command.append(f"./{arguments[0]}")
        if rpath or runpath:
            command.append(f"-Wl,--{'disable' if rpath else 'enable'}-new-dtags,-rpath,{rpath or runpath}")
        if versions:
            Path(folder, "versions").write_text(versions)
            command.append("-Wl,--version-script,versions")
        subprocess.run(command, input=source, text=True, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def padded(soname, mib, **options):
    return library(soname, **options) + soname.encode().ljust(mib << 20)


class Installation:
    def __init__(self, work, python=sys.executable, name="env", installer="pip", flags=()):
        self.work, self.installer, self.prefix = work, installer, work.folder / name
        subprocess.run([python, "-m", "venv", "--without-pip", *flags, self.prefix], check=True)
        self.python = self.prefix / "bin/python"
        self.site = next(self.prefix.glob("lib/python*/site-packages"))

    def add(self, name, version, files, requires=(), site=None):
        site, info = site or self.site, f"{name.replace('-', '_')}-{version}.dist-info"
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
        files = {**files, f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *lines, ""])}
        files[f"{info}/INSTALLER"] = self.installer
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        for path, content in files.items():
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            (site / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return [site / path for path in files]

    def add_torch(self, version="2.11.0", cuda="13.0", site=None):
        runtime = f"libcudart.so.{(cuda or '').split('.')[0]}"
        wheel = f"nvidia-cuda-runtime-cu{(cuda or '').split('.')[0]}"
        libraries = ("libc10.so", "libc10_cuda.so") if cuda else ("libc10.so",)
        files = {
            "torch/__init__.py": TORCH_START,
            "torch/version.py": f"__version__ = '{version}'\ncuda: Optional[str] = {cuda!r}\nhip = None\n",
            "torch/_C.abi3.so": library("_C", libraries, rpath="$ORIGIN/lib"),
            "torch/lib/libc10.so": library("libc10.so", source=f"void {TORCH_FUNCTION}() {{}}"),
            "torch/lib/libtorch_global_deps.so": library("libtorch_global_deps.so", (runtime,) if cuda else ()),
        }
        if cuda:
            files["torch/lib/libc10_cuda.so"] = library("libc10_cuda.so", (runtime,))
            files["torch/lib/libcaffe2_nvrtc.so"] = library("libcaffe2_nvrtc.so", ("libcuda.so.1",))
            self.add(wheel, cuda, {f"nvidia/cuda_runtime/lib/{runtime}": library(runtime)}, site=site)
        return self.add("torch", version, files, [f"{wheel}=={cuda}"] if cuda else [], site)

    def add_extension(self, name, version, needs=("libc10.so",), calls=TORCH_FUNCTION, requires=("torch",), tag=""):
        module, source = name.replace("-", "_"), f"void {calls}(); void run() {{ {calls}(); }}"
        files = {
            f"{module}/__init__.py": "raise SystemExit('imported')",
            f"{module}/version.py": f"__version__ = '{version}{tag}'",
            f"{module}/_C.so": library("_C.so", needs, source=source),
        }
        return self.add(name, version, files, requires)

    def record_in_conda(self, name, version, files, depends=()):
        record = {"name": name, "version": version, "build": "h1_0", "depends": list(depends)}
        record["channel"] = "https://user:secret@mirror.example/conda-forge/linux-64"
        record["files"] = [str(file.relative_to(self.prefix)) for file in files]
        (self.prefix / "conda-meta").mkdir(exist_ok=True)
        (self.prefix / "conda-meta/history").write_text("# cmd: /opt/bin/mamba create\n")
        (self.prefix / f"conda-meta/{name}-{version}-h1_0.json").write_text(json.dumps(record))

    def memwhy(self, verb, *arguments, env=None):
        """On a machine that has no caches and sets none of the variables that matter."""
        unset = ["LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_MODULE_LOADING", "XDG_CACHE_HOME", "MAMBA_ROOT_PREFIX"]
        clean = {**dict.fromkeys([*unset, "PIP_CACHE_DIR", "UV_CACHE_DIR"], ""), "HOME": str(self.work.folder)}
        return self.work.call(MEMWHY, verb, "--python", self.python, *arguments, env={**clean, **(env or {})})

    def doctor(self, **env):
        result = self.memwhy("doctor", "--json", env=env)
        findings = json.loads(result.stdout)["findings"]
        assert result.returncode == any(finding["severity"] == "problem" for finding in findings), result.stderr
        return findings

    def only_finding(self, cause, severity="problem", **env):
        findings = self.doctor(**env)
        assert [(finding["cause"], finding["severity"]) for finding in findings] == [(cause, severity)], findings
        return findings[0]

    def size(self, *arguments, **env):
        result = self.memwhy("size", "--json", *arguments, env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)
