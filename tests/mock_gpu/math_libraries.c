/* The calls of cuBLAS and of cuDNN's old API whose answers PyTorch reads. */
#include "card.h"

enum { SUCCESS };

/* PyTorch keeps a workspace for each handle, so they must differ. */
int cublasCreate_v2(void **handle) { *handle = malloc(1); return SUCCESS; }
int cublasGetMathMode(void *handle, int *mode) { *mode = 0; return SUCCESS; }
int cublasGetPointerMode_v2(void *handle, int *mode) { *mode = 0; return SUCCESS; }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d, void *preference,
                                   int wanted, void *results, int *count) {
    *count = 1;
    return SUCCESS;
}

/* A tensor's descriptor is its count of elements. */
typedef uint64_t *tensor;

int cudnnCreateTensorDescriptor(tensor *made) { *made = calloc(1, sizeof **made); return SUCCESS; }
int cudnnDestroyTensorDescriptor(tensor gone) { free(gone); return SUCCESS; }

int cudnnSetTensorNdDescriptor(tensor described, int type, int rank, const int *shape) {
    for (*described = 1; rank--;) *described *= shape[rank];
    return SUCCESS;
}

/* Real workspaces come and go with the size. Here there is none for a small input, then one in proportion, up to a cap. */
static int workspace(tensor input, size_t *size) {
    uint64_t bytes = 2 * *input;
    *size = bytes < 8 * MIB ? 0 : bytes < 128 * MIB ? bytes : 128 * MIB;
    return SUCCESS;
}

struct choice { int algorithm, status; float time; size_t workspace; int is_deterministic, math, reserved[3]; };

/* The second choice needs no workspace, for when memory is short. */
static int choose(tensor input, int *count, struct choice *choices) {
    choices[0] = (struct choice){.algorithm = 1, .is_deterministic = 1};
    choices[1] = (struct choice){.algorithm = 0, .is_deterministic = 1};
    *count = 2;
    return workspace(input, &choices[0].workspace);
}

/* The three passes differ only in which of their four descriptors is the convolution's input. */
#define PASS(name, input)                                                                                              \
    int cudnnGetConvolution##name##WorkspaceSize(void *handle, tensor a, void *b, void *c, tensor d, int algorithm,    \
                                                 size_t *size) {                                                       \
        return workspace(input, size);                                                                                 \
    }                                                                                                                  \
    int cudnnGetConvolution##name##Algorithm_v7(void *handle, tensor a, void *b, void *c, tensor d, int wanted,        \
                                                int *count, struct choice *choices) {                                  \
        return choose(input, count, choices);                                                                          \
    }                                                                                                                  \
    int cudnnFindConvolution##name##AlgorithmEx(void *handle, tensor a, void *a_data, void *b, void *b_data, void *c,  \
                                                tensor d, void *d_data, int wanted, int *count,                        \
                                                struct choice *choices) {                                              \
        return choose(input, count, choices);                                                                          \
    }

PASS(Forward, a)
PASS(BackwardData, d)
PASS(BackwardFilter, a)

/* Batch normalization needs no memory of its own. Only the place of the answer differs. */
#define NO_BYTES(name, ...) int cudnnGetBatchNormalization##name(__VA_ARGS__, size_t *size) { *size = 0; return SUCCESS; }

NO_BYTES(ForwardTrainingExWorkspaceSize, void *handle, int mode, int operations, tensor x, tensor z, tensor y,
         tensor scale, void *activation)
NO_BYTES(BackwardExWorkspaceSize, void *handle, int mode, int operations, tensor x, tensor y, tensor dy, tensor dz,
         tensor dx, tensor scale, void *activation)
NO_BYTES(TrainingExReserveSpaceSize, void *handle, int mode, int operations, void *activation, tensor x)
