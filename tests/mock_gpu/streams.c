/* Streams and events whose work is always done. None is ever captured into a graph. */
#include <driver_types.h>
#include <stdint.h>

/* The allocator keeps a cache for each stream, so their handles must differ, also from CUDA's own 0, 1 and 2. */
static int create(uintptr_t *handle) {
    static _Atomic uintptr_t last = 0x1000;
    *handle = last += 16;
    return cudaSuccess;
}

int cudaStreamCreate(uintptr_t *stream) { return create(stream); }
int cudaStreamCreateWithPriority(uintptr_t *stream) { return create(stream); }
int cudaStreamGetPriority(void *stream, int *priority) { *priority = 0; return cudaSuccess; }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = *greatest = 0; return cudaSuccess; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = cudaStreamCaptureStatusNone; return cudaSuccess; }
int cudaStreamGetCaptureInfo(void *stream, int *status) { return cudaStreamIsCapturing(stream, status); }

int cudaEventCreate(uintptr_t *event) { return create(event); }
int cudaEventCreateWithFlags(uintptr_t *event) { return create(event); }
int cudaEventElapsedTime(float *milliseconds) { *milliseconds = 1; return cudaSuccess; }
