"""The stand-ins for the CUDA driver's functions, against a mock driver that is reached as the CUDA runtime reaches it."""

import pytest
from support import MIB, ledger, mib_of, problems

DRIVER = """
    #include <string.h>
    #include <sys/mman.h>
    static int started;
    static unsigned long next = 1ul << 45;
    int cuInit(unsigned flags) { started = 1; return 0; }
    int cuMemAlloc_v2(unsigned long *out, unsigned long size) { *out = next; next += size; return 0; }
    int cuMemFree_v2(unsigned long address) { return address ? 0 : 1; }
    int cuMemHostAlloc(void **out, unsigned long size, unsigned flags) {
        *out = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0); return 0;
    }
    int cuCtxGetDevice(int *device) { *device = 0; return 0; }
    int cuDeviceGetCount(int *count) { *count = 1; return started ? 0 : 3; }
    int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = 1; return 0; }
    int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 7, 16); return 0; }
    int cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }
    int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
    int cuModuleGetLoadingMode(int *mode) { *mode = 2; return 0; }
    int cuGetProcAddress_v2(const char *name, void **out, int version, unsigned long flags, int *status) {
        *out = !strcmp(name, "cuInit") ? (void *)cuInit : !strcmp(name, "cuMemAlloc") ? (void *)cuMemAlloc_v2
            : !strcmp(name, "cuMemFree") ? (void *)cuMemFree_v2 : !strcmp(name, "cuMemHostAlloc") ? (void *)cuMemHostAlloc
            : (void *)cuGetProcAddress_v2;
        *status = version + flags;
        return 0;
    }
"""
CLIENT = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    static int (*look_up)(const char *, void **, int, unsigned long, int *), (*allocate)(), (*release)(), (*pin)();
    int start(void) {
        int status, (*init)(unsigned); void *pinned;
        look_up = dlsym(dlopen("./libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
        look_up("cuGetProcAddress", (void **)&look_up, 13000, 0, &status);
        look_up("cuInit", (void **)&init, 13000, 0, &status);
        look_up("cuMemAlloc", (void **)&allocate, 13000, 0, &status);
        look_up("cuMemHostAlloc", (void **)&pin, 13000, 0, &status);
        look_up("cuMemFree", (void **)&release, 13000, 2, &status);
        return init(0) + pin(&pinned, 24ul << 20, 0) + release(0ul) + status;
    }
    void transform(int keep) { unsigned long block; allocate(&block, 4ul << 20); if (!keep) release(block); }
    int finds_itself(void) { return dlsym(RTLD_DEFAULT, "finds_itself") != 0 && dlsym(RTLD_NEXT, "finds_itself") == 0; }
"""
PROGRAM = """
    import ctypes, sys, time
    spectra = ctypes.CDLL("./libspectra.so")
    print(spectra.start(), spectra.finds_itself())
    for _ in range(60):
        spectra.transform(int(sys.argv[1]))
        time.sleep(0.03)
"""


@pytest.mark.parametrize("keep", [0, 1])
def test_another_librarys_gpu_and_pinned_memory_is_seen(work, keep):
    for source, name in [(DRIVER, "libcuda.so.1"), (CLIENT, "libspectra.so")]:
        built = work.call(
            "cc", "-std=gnu11", "-shared", "-fPIC", "-Wl,-Bsymbolic", work.write(source, "mock.c"), "-o", name
        )
        assert built.returncode == 0, built.stderr
    assert work.assert_unchanged(PROGRAM, keep, walk_every=0.5).stdout == "13003 1\n"
    report = work.report()
    found = [
        (each["cause"], each["device"], each["bytes"] / MIB, each["allocated_at"]["line"]) for each in problems(report)
    ]
    assert found == [("foreign-gpu-memory", "cuda:0", 240, 5)] * keep
    assert mib_of(ledger(report, "cuda:0"), "foreign", "libspectra.so") == 240 * keep
    assert mib_of(ledger(report), "pinned") == 24
    assert any("driver gives no figure" in caveat for caveat in report["caveats"])
