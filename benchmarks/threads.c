/* Threads that allocate, fill and free, with no lock of their own. Returns the wall time. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SLOTS = 64, MOST_THREADS = 256 };

static long rounds, smallest, spread;

static void *churn(void *seed) {
    unsigned long state = (unsigned long)seed * 2654435761u + 1;
    void *volatile blocks[SLOTS] = {0};
    for (long round = 0; round < rounds; round++) {
        state = state * 6364136223846793005ul + 1442695040888963407ul;
        size_t size = smallest + (state >> 33) % spread;
        free(blocks[round % SLOTS]);
        blocks[round % SLOTS] = memset(malloc(size), 1, size);
    }
    for (int slot = 0; slot < SLOTS; slot++) free(blocks[slot]);
    return 0;
}

double race(int threads, long each_rounds, long least_bytes, long most_bytes) {
    pthread_t running[MOST_THREADS];
    struct timespec began, ended;
    rounds = each_rounds, smallest = least_bytes, spread = most_bytes - least_bytes;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (long index = 0; index < threads; index++) pthread_create(&running[index], 0, churn, (void *)index);
    for (int index = 0; index < threads; index++) pthread_join(running[index], 0);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    return ended.tv_sec - began.tv_sec + (ended.tv_nsec - began.tv_nsec) * 1e-9;
}
