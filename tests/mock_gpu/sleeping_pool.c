/* An allocator for a MemPool that links to the driver and calls into Python, as that of vLLM's sleep mode does. */
#include "card.h"

int PyGILState_Ensure(void);
void PyGILState_Release(int);
int cuMemAddressReserve(uint64_t *, uint64_t), cuMemCreate(uint64_t *, uint64_t, const int *);
int cuMemMap(uint64_t, uint64_t, uint64_t, uint64_t), cuMemUnmap(uint64_t, uint64_t);

static struct segment { uint64_t address, size; } segments[1024];
static int count;

static void back(struct segment segment) {
    static const int on_the_first_card[8] = {1, 0, 1, 0};
    uint64_t handle;
    cuMemCreate(&handle, segment.size, on_the_first_card);
    cuMemMap(segment.address, segment.size, 0, handle);
}

uint64_t pool_allocate(uint64_t size) {
    struct segment *segment = &segments[count++];
    segment->size = size;
    cuMemAddressReserve(&segment->address, size);
    PyGILState_Release(PyGILState_Ensure());
    back(*segment);
    return segment->address;
}

void pool_free(uint64_t address, uint64_t size) { cuMemUnmap(address, size); }
void pool_sleep(void) { for (int index = 0; index < count; index++) cuMemUnmap(segments[index].address, segments[index].size); }
void pool_wake(void) { for (int index = 0; index < count; index++) back(segments[index]); }
