"""A made-up card on which PyTorch's real CUDA allocator runs: tensors, MemPools and out-of-memory errors, but no kernels."""

import subprocess
import sysconfig
from pathlib import Path

SOURCES = Path(__file__).parent
# Functions whose only part is to succeed. The driver's are those that PyTorch's libraries link to.
DRIVER = """
    cuCtxSetCurrent cuDeviceGet cuDeviceGetAttribute cuDeviceGetName cuDevicePrimaryCtxRetain cuFuncGetAttribute
    cuFuncSetAttribute cuFuncSetCacheConfig cuGetErrorString cuLaunchCooperativeKernel cuLaunchKernel cuLaunchKernelEx
    cuLinkAddData_v2 cuLinkComplete cuLinkCreate_v2 cuMemMap cuModuleGetFunction cuModuleLoad cuModuleLoadData
    cuModuleLoadDataEx cuModuleUnload cuOccupancyMaxActiveBlocksPerMultiprocessor cuPointerGetAttribute
    cuTensorMapEncodeTiled cuThreadExchangeStreamCaptureMode
"""
RUNTIME = "cudaDeviceSynchronize cudaGetLastError cudaPeekAtLastError cudaSetDevice cudaThreadExchangeStreamCaptureMode"
NVML = """
    nvmlInit nvmlInit_v2 nvmlShutdown nvmlDeviceGetHandleByIndex_v2 nvmlDeviceGetHandleByPciBusId_v2
    nvmlDeviceGetNvLinkRemoteDeviceType nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlSystemGetCudaDriverVersion_v2
"""


def compile_library(output, source, *options, succeeding=""):
    stubs = "".join(f"int {name}(void) {{ return 0; }}\n" for name in succeeding.split())
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{output.name}", "-Wl,-Bsymbolic-functions", "-o", output]
    subprocess.run([*command, source, "-xc", "-", *options], input=stubs, text=True, check=True)


def build(folder):
    """Gives the variables that put a program on the card."""
    driver = [f"-L{folder}", f"-Wl,--disable-new-dtags,-rpath,{folder}", "-l:libcuda.so.1"]
    # The structures must be those of PyTorch's own CUDA, whose headers include a few that only Triton brings.
    packages = Path(sysconfig.get_path("purelib"))
    headers = [f"-I{packages / folder}" for folder in ("nvidia/cu13/include", "triton/backends/nvidia/include")]
    compile_library(folder / "libcuda.so.1", SOURCES / "driver.c", succeeding=DRIVER)
    compile_library(folder / "libnvidia-ml.so.1", SOURCES / "nvml.c", *driver, succeeding=NVML)
    compile_library(folder / "libruntime.so", SOURCES / "runtime.c", *headers, succeeding=RUNTIME)
    compile_library(folder / "libpool.so", SOURCES / "sleeping_pool.c", *driver)
    return {
        "LD_LIBRARY_PATH": str(folder),
        "LD_PRELOAD": str(folder / "libruntime.so"),
        "CUDA_VISIBLE_DEVICES": "0",
        "MOCK_POOL": str(folder / "libpool.so"),
    }
