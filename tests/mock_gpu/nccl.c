/* An NCCL whose ranks never meet: each takes the others to have what it has. Only what it takes of the card is like the real one's. */
#include <driver_types.h>

#include "card.h"

#define BUFFER_BYTES (32 * MIB)
/* Loading the kernels takes this much, and so does the first launch. Neither allocates. */
#define KERNEL_BYTES (32 * MIB)

int cudaMalloc(void **, size_t), cudaFree(void *), cudaGetDevice(int *), cudaMemcpy(void *, const void *, size_t, enum cudaMemcpyKind);

struct communicator { int ranks, rank; void *buffers; };
struct id { char bytes[128]; };

static size_t bytes_of(size_t count, int type) { return count * (const int[]){1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}[type]; }

static int take_once(char *is_taken) {
    int device;
    cudaGetDevice(&device);
    if (!is_taken[device]) taken_bytes[card_of(device)] += KERNEL_BYTES;
    is_taken[device] = 1;
    return 0;
}

static int launch(void) {
    static char has_launched[MOST_CARDS];
    return take_once(has_launched);
}

int ncclAllReduce(void) { return launch(); }

static int create(struct communicator **communicator, int ranks, int rank) {
    static char has_loaded[MOST_CARDS];
    take_once(has_loaded);
    *communicator = malloc(sizeof **communicator);
    **communicator = (struct communicator){ranks, rank};
    return cudaMalloc(&(*communicator)->buffers, BUFFER_BYTES);
}

int ncclCommInitRankConfig(struct communicator **made, int ranks, struct id id, int rank) { return create(made, ranks, rank); }
int ncclCommInitAll(struct communicator **made, int ranks) { for (int rank = 0; rank < ranks; rank++) create(made + rank, ranks, rank); return 0; }
int ncclCommSplit(struct communicator *from, int color, int key, struct communicator **made) { return create(made, from->ranks, key); }
int ncclCommDestroy(struct communicator *communicator) { return cudaFree(communicator->buffers); }
int ncclCommAbort(struct communicator *communicator) { return ncclCommDestroy(communicator); }
int ncclCommGetAsyncError(void *communicator, int *error) { return *error = 0; }
int ncclCommCount(struct communicator *communicator, int *ranks) { *ranks = communicator->ranks; return 0; }
int ncclCommUserRank(struct communicator *communicator, int *rank) { *rank = communicator->rank; return 0; }

int ncclAllGather(const void *from, char *to, size_t count, int type, struct communicator *communicator) {
    for (size_t rank = 0, size = bytes_of(count, type); rank < communicator->ranks; rank++)
        cudaMemcpy(to + rank * size, from, size, cudaMemcpyDeviceToDevice);
    return launch();
}
