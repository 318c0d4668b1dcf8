/* The mock driver's pinned memory. Like the real one's, it is a shared mapping that is resident from the start. */
#include <pthread.h>
#include <sys/mman.h>

#include "card.h"

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY };

static struct block { char *start; size_t size; struct block *next; } *blocks;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct block **link_to(const char *address) {
    struct block **link = &blocks;
    while (*link && (size_t)(address - (*link)->start) >= (*link)->size) link = &(*link)->next;
    return link;
}

int cuMemHostAlloc(void **address, size_t size) {
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (*address == MAP_FAILED) return OUT_OF_MEMORY;
    struct block *block = malloc(sizeof *block);
    pthread_mutex_lock(&lock);
    *block = (struct block){*address, size, blocks};
    blocks = block;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

int cuMemFreeHost(void *address) {
    pthread_mutex_lock(&lock);
    struct block **link = link_to(address), *block = *link;
    if (block) *link = block->next;
    pthread_mutex_unlock(&lock);
    if (!block) return INVALID_VALUE;
    munmap(block->start, block->size);
    free(block);
    return SUCCESS;
}

int is_pinned(const void *address) {
    pthread_mutex_lock(&lock);
    int is_found = *link_to(address) != NULL;
    pthread_mutex_unlock(&lock);
    return is_found;
}
