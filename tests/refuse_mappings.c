/* Refuses the probe's own mappings, which it makes through `syscall`: REFUSE_COUNT of them, from number REFUSE_FROM.
   It counts all of them into the file `mappings`, a byte each. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>

int close(int), write(int, const void *, unsigned long);

static long (*real)(long, long, long, long, long, long, long);
static long first, count;
static _Atomic long seen;

__attribute__((constructor)) static void start(void) {
    real = dlsym(RTLD_NEXT, "syscall");
    first = atol(getenv("REFUSE_FROM"));
    count = atol(getenv("REFUSE_COUNT"));
}

long syscall(long call, long a, long b, long c, long d, long e, long f) {
    if (call == SYS_mmap || call == SYS_mremap) {
        long number = seen++;
        int tally = open("mappings", O_WRONLY | O_APPEND | O_CREAT, 0600);
        write(tally, "", 1);
        close(tally);
        if (number >= first && number - first < count) return errno = ENOMEM, -1;
    }
    return real(call, a, b, c, d, e, f);
}
