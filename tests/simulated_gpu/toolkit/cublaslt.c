/* A stand-in for cuBLASLt. */

#include <stdlib.h>

#include "products.h"

struct layout {
    cudaDataType type;
    uint64_t rows, columns;
    int batches;
};

struct description {
    int first_operation, second_operation;
};

/* cublasLtMatmulHeuristicResult_t. */
struct heuristic {
    uint64_t algorithm[8], workspace_bytes;
    int status, rest[5];
};

EXPORT size_t cublasLtGetVersion(void) { return 130403; }

EXPORT int cublasLtMatrixLayoutCreate(struct layout **layout, cudaDataType type, uint64_t rows, uint64_t columns) {
    *layout = malloc(sizeof **layout);
    **layout = (struct layout){type, rows, columns, 1};
    return SUCCESS;
}

EXPORT int cublasLtMatrixLayoutSetAttribute(struct layout *layout, int attribute, const int *value) {
    enum { BATCH_COUNT = 5 };
    if (attribute == BATCH_COUNT) layout->batches = *value;
    return SUCCESS;
}

EXPORT int cublasLtMatmulDescCreate(struct description **description) {
    *description = calloc(1, sizeof **description);
    return SUCCESS;
}

EXPORT int cublasLtMatmulDescSetAttribute(struct description *description, int attribute, const int *value) {
    enum { TRANSPOSE_FIRST = 3, TRANSPOSE_SECOND = 4 };
    if (attribute == TRANSPOSE_FIRST) description->first_operation = *value;
    if (attribute == TRANSPOSE_SECOND) description->second_operation = *value;
    return SUCCESS;
}

EXPORT int cublasLtMatmulPreferenceCreate(void **preference) { return *preference = malloc(1), SUCCESS; }
EXPORT int cublasLtMatmulPreferenceSetAttribute(void) { return SUCCESS; }

EXPORT int cublasLtMatrixLayoutDestroy(void *layout) { return free(layout), SUCCESS; }
EXPORT int cublasLtMatmulDescDestroy(void *description) { return free(description), SUCCESS; }
EXPORT int cublasLtMatmulPreferenceDestroy(void *preference) { return free(preference), SUCCESS; }

EXPORT int cublasLtMatmulAlgoGetHeuristic(void *handle, void *description, void *a, void *b, void *c, void *d,
                                          void *preference, int room, struct heuristic *results, int *count) {
    *results = (struct heuristic){.status = SUCCESS};
    *count = 1;
    return SUCCESS;
}

EXPORT int cublasLtMatmul(void *handle, const struct description *description, void *alpha, void *a,
                          const struct layout *first, void *b, void *second, void *beta, void *c, void *added,
                          void *d, const struct layout *result, void *algorithm, void *workspace,
                          size_t workspace_bytes, CUstream stream) {
    struct product product = {
        first->type,  description->first_operation, description->second_operation,
        result->rows, result->columns,              description->first_operation ? first->rows : first->columns,
        result->batches,
    };
    return launch_product(product, stream);
}
