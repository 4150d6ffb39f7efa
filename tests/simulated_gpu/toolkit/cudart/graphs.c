/* Capturing graphs, and replaying them. */

#include "calls.h"

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    static __thread enum cudaStreamCaptureMode thread_mode;
    enum cudaStreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return IN_CONTEXT(DRIVER(cuStreamBeginCapture)(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return IN_CONTEXT(DRIVER(cuStreamEndCapture)(stream, graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return IN_CONTEXT(DRIVER(cuStreamIsCapturing)(stream, (CUstreamCaptureStatus *)status));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count) {
    return IN_CONTEXT(DRIVER(cuStreamGetCaptureInfo)(stream, (CUstreamCaptureStatus *)status, (cuuint64_t *)id, graph,
                                                     dependencies, (const CUgraphEdgeData **)edges, count));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    return IN_CONTEXT(DRIVER(cuGraphGetNodes)(graph, nodes, count));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *copy, cudaGraph_t graph, unsigned long long flags) {
    return IN_CONTEXT(DRIVER(cuGraphInstantiateWithFlags)(copy, graph, flags));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *copy, cudaGraph_t graph, unsigned long long flags) {
    return IN_CONTEXT(DRIVER(cuGraphInstantiateWithFlags)(copy, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    return IN_CONTEXT(DRIVER(cuGraphLaunch)(graph, stream));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return WITH_DRIVER(DRIVER(cuGraphDestroy)(graph)); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return WITH_DRIVER(DRIVER(cuGraphExecDestroy)(graph)); }
