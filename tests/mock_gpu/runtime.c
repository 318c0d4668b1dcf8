/* The calls of the CUDA runtime's that PyTorch's allocator makes. Like the real one, it reaches the driver by `dlsym`. */
#include <dlfcn.h>
#include <driver_types.h>
#include <string.h>

#include "card.h"

static int (*look_up)(const char *, void **, int, uint64_t, int *);
static int (*allocate)(void **, size_t), (*release)(void *);

static int start(void) {
    int (*initialize)(unsigned);
    if (release) return cudaSuccess;
    look_up = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    look_up("cuInit", (void **)&initialize, 13000, 0, NULL);
    look_up("cuMemAlloc", (void **)&allocate, 13000, 0, NULL);
    look_up("cuMemFree", (void **)&release, 13000, 0, NULL);
    return initialize(0);
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags, int *status) {
    return start() ?: look_up(name, function, version, flags, status);
}

int cudaMalloc(void **address, size_t size) { return start() ?: allocate(address, size); }
int cudaFree(void *address) { return address ? release(address) : start(); }
int cudaMemGetInfo(size_t *left, size_t *total) { *left = 0; *total = usable_bytes(); return cudaSuccess; }

int cudaGetDeviceCount(int *count) { *count = 1; return start(); }
int cudaGetDevice(int *device) { *device = 0; return start(); }
int cudaDriverGetVersion(int *version) { *version = 13000; return cudaSuccess; }

int cudaGetDeviceProperties(struct cudaDeviceProp *about) {
    *about = (struct cudaDeviceProp){.name = "Mock", .major = 9, .totalGlobalMem = usable_bytes(), .warpSize = 32};
    return cudaSuccess;
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = *greatest = 0; return cudaSuccess; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = cudaStreamCaptureStatusNone; return cudaSuccess; }
int cudaStreamGetCaptureInfo(void *stream, int *status) { return cudaStreamIsCapturing(stream, status); }
