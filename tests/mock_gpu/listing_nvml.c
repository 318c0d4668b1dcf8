/* An NVML as it is from driver 510, seen from outside: the second of two cards has 3 GiB of process MOCK_PID's. */
#include "card.h"

struct process { unsigned pid; uint64_t bytes; unsigned gpu_instance, compute_instance; };

int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *card) { *card = index + 1; return 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t card, unsigned *count, struct process *processes) {
    enum { SUCCESS, INSUFFICIENT_SIZE = 7 };
    unsigned room = *count;
    *count = 1;
    if (room == 0) return INSUFFICIENT_SIZE;
    processes[0] = (struct process){card == 2 ? setting("MOCK_PID", 0) : 1 << 22, 3072 * MIB};
    return SUCCESS;
}
