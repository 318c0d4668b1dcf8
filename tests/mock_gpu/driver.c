/* A libcuda that hands out addresses and counts their bytes. Nothing is behind them, and no kernel runs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "card.h"

enum { SUCCESS, OUT_OF_MEMORY = 2, NOT_INITIALIZED };

/* Each block has a window of addresses to itself, so its address tells which it is. */
#define FIRST_ADDRESS (1ull << 45)
#define WINDOW (1ull << 34)
#define MOST_BLOCKS 2048

_Atomic uint64_t taken_bytes = 500 * MIB;
static uint64_t sizes[MOST_BLOCKS];
static _Atomic unsigned blocks;
static int is_initialized;

static int take(uint64_t size) {
    if (taken_bytes + others_bytes() + size > usable_bytes()) return OUT_OF_MEMORY;
    taken_bytes += size;
    return SUCCESS;
}

int cuMemAddressReserve(uint64_t *address, uint64_t size) {
    unsigned block = blocks++ % MOST_BLOCKS;
    sizes[block] = size;
    *address = FIRST_ADDRESS + block * WINDOW;
    return SUCCESS;
}

int cuMemAlloc_v2(uint64_t *address, uint64_t size) { return take(size) ?: cuMemAddressReserve(address, size); }
int cuMemFree_v2(uint64_t address) { taken_bytes -= sizes[(address - FIRST_ADDRESS) / WINDOW]; return SUCCESS; }
int cuMemCreate(uint64_t *handle, uint64_t size) { static _Atomic uint64_t handles; *handle = ++handles; return take(size); }
int cuMemUnmap(uint64_t address, uint64_t size) { taken_bytes -= size; return SUCCESS; }

int cuInit(void) { is_initialized = 1; return SUCCESS; }
int cuDriverGetVersion(int *version) { *version = 13000; return SUCCESS; }
int cuModuleGetLoadingMode(int *mode) { *mode = 2; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = 1; return is_initialized ? SUCCESS : NOT_INITIALIZED; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { *is_active = 1; return SUCCESS; }
int cuDeviceTotalMem_v2(uint64_t *bytes) { *bytes = usable_bytes(); return SUCCESS; }
int cuDeviceGetUuid(char *uuid) { memset(uuid, 1, 16); return SUCCESS; }
int cuDeviceGetUuid_v2(char *uuid) { memset(uuid, getenv("MOCK_SLICE_MIB") ? 2 : 1, 16); return SUCCESS; }
int cuCtxGetDevice(int *device) { *device = 0; return SUCCESS; }
int cuCtxGetCurrent(const void **context) { *context = &blocks; return SUCCESS; }

static int succeed(void) { return SUCCESS; }

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    char versioned[128];
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    *function = dlsym(self, versioned) ?: dlsym(self, name) ?: (void *)succeed;
    if (status) *status = SUCCESS;
    return SUCCESS;
}
