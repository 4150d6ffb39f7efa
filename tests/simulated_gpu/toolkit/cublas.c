/* A stand-in for cuBLAS. A function names its parameters only as far as the last that it reads. */

#include <stdlib.h>

#include "products.h"

struct handle {
    CUstream stream;
    int math_mode, pointer_mode;
};

EXPORT int cublasCreate_v2(struct handle **handle) { return *handle = calloc(1, sizeof **handle), SUCCESS; }
EXPORT int cublasDestroy_v2(struct handle *handle) { return free(handle), SUCCESS; }
EXPORT int cublasSetStream_v2(struct handle *handle, CUstream stream) { return handle->stream = stream, SUCCESS; }
EXPORT int cublasSetMathMode(struct handle *handle, int mode) { return handle->math_mode = mode, SUCCESS; }
EXPORT int cublasGetMathMode(struct handle *handle, int *mode) { return *mode = handle->math_mode, SUCCESS; }
EXPORT int cublasSetPointerMode_v2(struct handle *handle, int mode) { return handle->pointer_mode = mode, SUCCESS; }
EXPORT int cublasGetPointerMode_v2(struct handle *handle, int *mode) { return *mode = handle->pointer_mode, SUCCESS; }
EXPORT int cublasSetWorkspace_v2(void) { return SUCCESS; }
EXPORT int cublasSetSmCountTarget(void) { return SUCCESS; }

#define SHAPE struct handle *handle, int first, int second, int rows, int columns, int depth, void *alpha, void *a
#define PRODUCT(type, batches) \
    launch_product((struct product){type, first, second, rows, columns, depth, batches}, handle->stream)

EXPORT int cublasSgemmEx(SHAPE, cudaDataType type) { return PRODUCT(type, 1); }
EXPORT int cublasGemmEx(SHAPE, cudaDataType type) { return PRODUCT(type, 1); }
EXPORT int cublasDgemm_v2(SHAPE) { return PRODUCT(CUDA_R_64F, 1); }

EXPORT int cublasGemmStridedBatchedEx(SHAPE, cudaDataType type, int a_pitch, long a_stride, void *b, int b_type,
                                      int b_pitch, long b_stride, void *beta, void *c, int c_type, int c_pitch,
                                      long c_stride, int batches) {
    return PRODUCT(type, batches);
}

EXPORT int cublasDgemmStridedBatched(SHAPE, int a_pitch, long a_stride, void *b, int b_pitch, long b_stride,
                                     void *beta, void *c, int c_pitch, long c_stride, int batches) {
    return PRODUCT(CUDA_R_64F, batches);
}

/* With a vector, the time goes to reading the elements. */
static int read_elements(struct handle *handle, const char *kernel, double count) {
    return launch_named(kernel, count * sizeof(float) / MEMORY_RATE, 0, handle->stream) ? EXECUTION_FAILED : SUCCESS;
}

#define MATRIX_BY_VECTOR(name) \
    EXPORT int name(struct handle *handle, int operation, int rows, int columns) { \
        return read_elements(handle, "gemv2T_kernel_val", (double)rows * columns); \
    }
#define DOT(name) \
    EXPORT int name(struct handle *handle, int length) { return read_elements(handle, "dot_kernel", 2.0 * length); }

MATRIX_BY_VECTOR(cublasSgemv_v2)
MATRIX_BY_VECTOR(cublasDgemv_v2)
DOT(cublasSdot_v2)
DOT(cublasDdot_v2)
DOT(cublasDotEx)
