/* Kernels and copies that do nothing. What is read back from the card is zeros, with two exceptions. */
#include <driver_types.h>
#include <string.h>

#define MOST_KERNELS (1 << 17)

static struct kernel { const void *function; const char *name; } kernels[MOST_KERNELS];
static int count;
static __thread const void *last_launched;
/* A few numbers that are sent and read straight back: Accelerate exchanges shapes that way. */
static __thread struct { const void *to; size_t size; char bytes[64]; } sent;

void __cudaRegisterFunction(void *module, const void *function, const char *name) {
    if (count < MOST_KERNELS) kernels[count++] = (struct kernel){function, name};
}

int __cudaGetKernel(const void **kernel, const void *function) { *kernel = function; return cudaSuccess; }
int __cudaLaunchKernel(const void *kernel) { last_launched = kernel; sent.size = 0; return cudaSuccess; }

/* Programs ask `all()` whether their data is ordinary, and if not take another path: Transformers builds masks. */
static int has_just_run_all(void) {
    for (int index = 0; index < count; index++)
        if (kernels[index].function == last_launched) return strstr(kernels[index].name, "and_kernel") != NULL;
    return 0;
}

int cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    if (kind == cudaMemcpyHostToDevice && size <= sizeof sent.bytes) {
        sent.to = to;
        memcpy(sent.bytes, from, sent.size = size);
    } else if (kind == cudaMemcpyDeviceToHost && from == sent.to && size == sent.size) {
        memcpy(to, sent.bytes, size);
    } else if (kind == cudaMemcpyDeviceToHost) {
        memset(to, size == 1 && has_just_run_all(), size);
    }
    return cudaSuccess;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind) { return cudaMemcpy(to, from, size, kind); }

int cudaFuncGetAttributes(struct cudaFuncAttributes *about) {
    *about = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
    return cudaSuccess;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 2; return cudaSuccess; }
