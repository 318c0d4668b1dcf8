"""Made-up cards on which PyTorch's real CUDA allocator runs: whole training programs, with kernels that do nothing."""

import re
import subprocess
import sysconfig
from pathlib import Path

SOURCES = Path(__file__).parent
# Functions whose only part is to succeed. The driver's are those that PyTorch's libraries link to.
DRIVER = """
    cuCtxSetCurrent cuDevicePrimaryCtxRetain cuFuncGetAttribute
    cuFuncSetAttribute cuFuncSetCacheConfig cuGetErrorString cuLaunchCooperativeKernel cuLaunchKernel cuLaunchKernelEx
    cuLinkAddData_v2 cuLinkComplete cuLinkCreate_v2 cuModuleGetFunction cuModuleLoad cuModuleLoadData
    cuModuleLoadDataEx cuModuleUnload cuOccupancyMaxActiveBlocksPerMultiprocessor cuPointerGetAttribute
    cuTensorMapEncodeTiled cuThreadExchangeStreamCaptureMode
"""
RUNTIME = """
    cudaGraphDestroy cudaGraphExecDestroy cudaGraphLaunch cudaHostRegister cudaHostUnregister
    cudaDeviceSynchronize cudaEventDestroy cudaEventRecord cudaEventRecordWithFlags cudaEventSynchronize
    cudaFuncSetAttribute cudaGetLastError cudaLaunchKernel cudaLaunchKernelExC cudaMemcpyToSymbol cudaMemset
    cudaMemsetAsync cudaPeekAtLastError cudaMemcpyPeerAsync cudaStreamDestroy cudaStreamQuery cudaStreamSynchronize
    cudaStreamWaitEvent cudaThreadExchangeStreamCaptureMode __cudaPushCallConfiguration __cudaPopCallConfiguration
"""
NCCL = """
    ncclAlltoAll ncclBcast ncclBroadcast ncclCommFinalize ncclGetUniqueId ncclGroupEnd ncclGroupStart
    ncclRecv ncclRedOpCreatePreMulSum ncclRedOpDestroy ncclReduce ncclReduceScatter ncclSend
"""
NVML = """
    nvmlInit nvmlInit_v2 nvmlShutdown nvmlDeviceGetHandleByPciBusId_v2
    nvmlDeviceGetNvLinkRemoteDeviceType nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlSystemGetCudaDriverVersion_v2
"""


def compile_library(output, source, *options, succeeding=""):
    stubs = "".join(f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in succeeding.split())
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{output.name}", "-Wl,-Bsymbolic-functions", "-o", output]
    subprocess.run([*command, source, *options, "-xc", "-"], input=stubs, text=True, check=True)


def math_functions(packages):
    """What PyTorch calls of cuBLAS and cuDNN, but for versions and error texts, which need no card."""
    symbols = subprocess.check_output(["nm", "-Du", packages / "torch/lib/libtorch_cuda.so"], text=True)
    return " ".join(re.findall(r" U (?!\w*(?:Version|Property|String))((?:cublas|cudnn)\w+)", symbols))


def build(folder):
    """Gives the variables that put a program on the card."""
    driver = [f"-L{folder}", f"-Wl,--disable-new-dtags,-rpath,{folder}", "-l:libcuda.so.1"]
    # The structures must be those of PyTorch's own CUDA, whose headers include a few that only Triton brings.
    packages = Path(sysconfig.get_path("purelib"))
    headers = [f"-I{packages / owner}/include" for owner in ("nvidia/cu13", "triton/backends/nvidia")]
    runtime = [SOURCES / name for name in ("runtime.c", "kernels.c", "streams.c", "math_libraries.c")]
    compile_library(folder / "libcuda.so.1", SOURCES / "driver.c", SOURCES / "pinned.c", succeeding=DRIVER)
    compile_library(folder / "libnvidia-ml.so.1", SOURCES / "nvml.c", *driver, succeeding=NVML)
    compile_library(folder / "libcudart_mock.so", *runtime, *headers, succeeding=RUNTIME + math_functions(packages))
    compile_library(folder / "libnccl_mock.so", SOURCES / "nccl.c", *headers, *driver, succeeding=NCCL)
    compile_library(folder / "libpool.so", SOURCES / "sleeping_pool.c", *driver)
    return {
        "LD_LIBRARY_PATH": str(folder),
        "LD_PRELOAD": f"{folder}/libcudart_mock.so:{folder}/libnccl_mock.so",
        "CUDA_VISIBLE_DEVICES": "0",
        "MOCK_POOL": str(folder / "libpool.so"),
        "USE_PYTORCH_KERNEL_CACHE": "0",
        # cuDNN's graph API, which convolutions and attention would use, is not mocked.
        "TORCH_CUDNN_V8_API_DISABLED": "1",
        "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",
    }


def several(variables, count, mib=80 << 10):
    """Those of `build`, for a machine with several cards."""
    visible = ",".join(map(str, range(count)))
    return variables | {"MOCK_CARDS": str(count), "CUDA_VISIBLE_DEVICES": visible, "MOCK_CARD_MIB": str(mib)}
