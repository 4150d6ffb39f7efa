/* Products of matrices, for both cuBLAS and cuBLASLt. */
#pragma once

#include <library_types.h>

#include "driver.h"

/* cublasStatus_t. */
enum { SUCCESS = 0, EXECUTION_FAILED = 13 };

struct product {
    cudaDataType type;
    /* cublasOperation_t: 0 for a matrix that is not transposed. */
    int first_operation, second_operation;
    double rows, columns, depth, batches;
};

/* Returns a cublasStatus_t. */
int launch_product(struct product product, CUstream stream);
