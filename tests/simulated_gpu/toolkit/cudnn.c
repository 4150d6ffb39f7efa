/* A stand-in for cuDNN: convolutions and batch normalization, by the calls from before its graphs.
 * A function names its parameters only as far as the last that it reads. */

#include <library_types.h>
#include <stdlib.h>

#include "driver.h"

/* cudnnStatus_t. */
enum { SUCCESS = 0, EXECUTION_FAILED = 5000 };

/* The version that the wheel was built with. */
enum { MAJOR = 9, MINOR = 28, PATCH = 1 };

struct handle {
    CUstream stream;
};

/* The descriptor of a tensor or a filter. Those of other kinds are the same, and hold nothing. */
struct shape {
    double elements, first_side;
};

/* cudnnConvolutionFwdAlgoPerf_t, and its two likes. */
struct performance {
    int algorithm, status;
    float milliseconds;
    size_t workspace_bytes;
    int is_deterministic, math_type, reserved[3];
};

/* Keeps PyTorch from cuDNN's graphs, for convolutions and for attention. */
__attribute__((constructor)) static void steer_pytorch(void) {
    setenv("TORCH_CUDNN_V8_API_DISABLED", "1", 0);
    setenv("TORCH_CUDNN_SDPA_DEPRIORITIZED", "1", 0);
}

EXPORT size_t cudnnGetVersion(void) { return MAJOR * 10000 + MINOR * 100 + PATCH; }
EXPORT size_t cudnnGetCudartVersion(void) { return CUDA_VERSION; }
EXPORT const char *cudnnGetErrorString(void) { return "an error in the simulated cuDNN"; }

EXPORT int cudnnGetProperty(libraryPropertyType part, int *value) {
    *value = part == MAJOR_VERSION ? MAJOR : part == MINOR_VERSION ? MINOR : PATCH;
    return SUCCESS;
}

EXPORT int cudnnCreate(struct handle **handle) { return *handle = calloc(1, sizeof **handle), SUCCESS; }
EXPORT int cudnnSetStream(struct handle *handle, CUstream stream) { return handle->stream = stream, SUCCESS; }

#define DESCRIPTOR(kind) \
    EXPORT int cudnnCreate##kind##Descriptor(struct shape **shape) { \
        return *shape = calloc(1, sizeof **shape), SUCCESS; \
    } \
    EXPORT int cudnnDestroy##kind##Descriptor(struct shape *shape) { return free(shape), SUCCESS; }

DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)
DESCRIPTOR(Convolution)

static int set_shape(struct shape *shape, int count, const int *sides) {
    *shape = (struct shape){1, sides[0]};
    while (count--) shape->elements *= sides[count];
    return SUCCESS;
}

EXPORT int cudnnSetTensorNdDescriptor(struct shape *shape, int type, int count, const int *sides) {
    return set_shape(shape, count, sides);
}

EXPORT int cudnnSetFilterNdDescriptor(struct shape *shape, int type, int format, int count, const int *sides) {
    return set_shape(shape, count, sides);
}

EXPORT int cudnnSetConvolutionNdDescriptor(void) { return SUCCESS; }
EXPORT int cudnnSetConvolutionGroupCount(void) { return SUCCESS; }
EXPORT int cudnnSetConvolutionMathType(void) { return SUCCESS; }

static int offer_algorithm(int *count, struct performance *results) {
    *count = 1;
    *results = (struct performance){.algorithm = 1, .milliseconds = 1, .is_deterministic = 1};
    return SUCCESS;
}

#define ALGORITHMS(pass) \
    EXPORT int cudnnGetConvolution##pass##Algorithm_v7(void *handle, void *a, void *b, void *convolution, void *c, \
                                                       int room, int *count, struct performance *results) { \
        return offer_algorithm(count, results); \
    } \
    EXPORT int cudnnFindConvolution##pass##AlgorithmEx(void *handle, void *a, void *a_data, void *b, void *b_data, \
                                                       void *convolution, void *c, void *c_data, int room, \
                                                       int *count, struct performance *results) { \
        return offer_algorithm(count, results); \
    } \
    EXPORT int cudnnGetConvolution##pass##WorkspaceSize(void *handle, void *a, void *b, void *convolution, void *c, \
                                                        int algorithm, size_t *bytes) { \
        return *bytes = 0, SUCCESS; \
    }

ALGORITHMS(Forward)
ALGORITHMS(BackwardData)
ALGORITHMS(BackwardFilter)

static int run(struct handle *handle, const char *kernel, double nanoseconds) {
    return launch_named(kernel, nanoseconds, 0, handle->stream) ? EXECUTION_FAILED : SUCCESS;
}

static double convolution_time(const struct shape *filter, const struct shape *output) {
    return 2 * output->elements * filter->elements / filter->first_side / OPERATION_RATE;
}

#define CONVOLUTION(first, second, result) \
    struct handle *handle, void *alpha, struct shape *first, void *first_data, struct shape *second, \
        void *second_data, void *convolution, int algorithm, void *workspace, size_t workspace_bytes, void *beta, \
        struct shape *result

EXPORT int cudnnConvolutionForward(CONVOLUTION(input, filter, output)) {
    return run(handle, "sm90_xmma_fprop_implicit_gemm_cudnn", convolution_time(filter, output));
}

EXPORT int cudnnConvolutionBackwardData(CONVOLUTION(filter, output, input)) {
    return run(handle, "sm90_xmma_dgrad_implicit_gemm_cudnn", convolution_time(filter, output));
}

EXPORT int cudnnConvolutionBackwardFilter(CONVOLUTION(input, output, filter)) {
    return run(handle, "sm90_xmma_wgrad_implicit_gemm_cudnn", convolution_time(filter, output));
}

EXPORT int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void *handle, int mode, int operations, void *x,
                                                                    void *z, void *y, void *scale, void *activation,
                                                                    size_t *bytes) {
    return *bytes = 0, SUCCESS;
}

EXPORT int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void *handle, int mode, int operations, void *x, void *y,
                                                             void *dy, void *dz, void *dx, void *scale,
                                                             void *activation, size_t *bytes) {
    return *bytes = 0, SUCCESS;
}

EXPORT int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void *handle, int mode, int operations,
                                                                void *activation, void *x, size_t *bytes) {
    return *bytes = 0, SUCCESS;
}

static double time_to_pass_over(const struct shape *tensor, int passes) {
    return passes * tensor->elements * sizeof(float) / MEMORY_RATE;
}

EXPORT int cudnnBatchNormalizationForwardInference(struct handle *handle, int mode, void *alpha, void *beta,
                                                   struct shape *input) {
    return run(handle, "bn_fw_inf_1C11_kernel_NCHW", time_to_pass_over(input, 2));
}

EXPORT int cudnnBatchNormalizationForwardTrainingEx(struct handle *handle, int mode, int operations, void *alpha,
                                                    void *beta, struct shape *input) {
    return run(handle, "bn_fw_tr_1C11_kernel_NCHW", time_to_pass_over(input, 3));
}

EXPORT int cudnnBatchNormalizationBackwardEx(struct handle *handle, int mode, int operations, void *data_alpha,
                                             void *data_beta, void *scale_alpha, void *scale_beta,
                                             struct shape *input) {
    return run(handle, "bn_bw_1C11_kernel_new", time_to_pass_over(input, 5));
}
