/* Streams, events and graphs. Their work is done at once, unless MOCK_EVENTS_PENDING is set: then no event ever is. */
#include <driver_types.h>
#include <stdint.h>
#include <stdlib.h>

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

static void *captured_stream;
static unsigned long long captures;

int cudaStreamBeginCapture(void *stream) { captured_stream = stream; captures++; return cudaSuccess; }
int cudaStreamEndCapture(void *stream, uintptr_t *graph) { captured_stream = NULL; return create(graph); }
int cudaGraphInstantiateWithFlags(uintptr_t *executable) { return create(executable); }
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) { *count = 1; return cudaSuccess; }

int cudaStreamIsCapturing(void *stream, int *status) {
    *status = stream && stream == captured_stream ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

int cudaStreamGetCaptureInfo(void *stream, int *status, unsigned long long *id) {
    if (id) *id = captures;
    return cudaStreamIsCapturing(stream, status);
}

int cudaEventCreate(uintptr_t *event) { return create(event); }
int cudaEventCreateWithFlags(uintptr_t *event) { return create(event); }
int cudaEventElapsedTime(float *milliseconds) { *milliseconds = 1; return cudaSuccess; }
int cudaEventQuery(void *event) { return getenv("MOCK_EVENTS_PENDING") ? cudaErrorNotReady : cudaSuccess; }
