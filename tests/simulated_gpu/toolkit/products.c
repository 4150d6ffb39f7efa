#include "products.h"

#include <stdio.h>

int launch_product(struct product product, CUstream stream) {
    const char *type = product.type == CUDA_R_16F ? "f16" : product.type == CUDA_R_16BF ? "bf16"
                     : product.type == CUDA_R_64F ? "f64" : "f32";
    char name[96];
    snprintf(name, sizeof name, "sm90_xmma_gemm_%s%s_%c%c_n_tilesize128x128x64_cublas", type, type,
             product.first_operation ? 't' : 'n', product.second_operation ? 't' : 'n');
    double operations = 2 * product.rows * product.columns * product.depth * product.batches;
    return launch_named(name, operations / OPERATION_RATE, 0, stream) ? EXECUTION_FAILED : SUCCESS;
}
