"""Turns a trace's calls into calls of the simulated driver, each as `(function, arguments)`.

A trace does not say which event or stream a call means. So each thread has one event, its waits are
for the stream that it used last, and no stream waits for another.
"""

from ctypes import byref, c_size_t, c_uint64, c_void_p, create_string_buffer
from functools import lru_cache

from simple_cuda import config, cu, made_by, shape, start


def as_traced(name, function, arguments):
    """Goes through the runtime if the traced call did."""
    if name.startswith("cuda"):
        return cu.raw.simulatedRuntimeCall, (name.encode(), cu.raw[function], *arguments)
    return cu.raw[function], arguments


def lasting(operation):
    return cu.raw.simulatedNextDuration, (c_uint64(operation.nanoseconds),)


class Driver:
    def __init__(self, threads):
        self.context = start()
        module = made_by(cu.ModuleLoadData, b"")
        self.kernel = lru_cache(None)(
            lambda name: made_by(cu.ModuleGetFunction, module, name.encode())
        )
        self.stream = lru_cache(None)(lambda number: made_by(cu.StreamCreate, 1))

        calls = [moment.call for moments in threads for moment in moments if moment.call]
        most_bytes = max([1, *(operation.bytes for call in calls for operation in call.operations)])
        self.on_device = made_by(cu.MemAlloc_v2, c_size_t(most_bytes))
        self.pinned = made_by(cu.MemHostAlloc, c_size_t(most_bytes), 0)
        self.pageable = create_string_buffer(most_bytes)

    def make_current(self):
        cu.CtxSetCurrent(self.context)

    def synchronize(self):
        cu.CtxSynchronize()

    def steps_of(self, moments):
        """One thread's moments, as `(time, place, calls)`."""
        stream, event = None, made_by(cu.EventCreate, 0)
        for time, place, call in moments:
            if call and call.operations:
                stream = self.stream(call.operations[0].stream)
            yield time, place, list(self.calls_for(call, stream, event)) if call else []

    def calls_for(self, call, stream, event):
        others = {
            "cudaStreamSynchronize": ("cuStreamSynchronize", (stream,)),
            "cudaDeviceSynchronize": ("cuCtxSynchronize", ()),
            "cudaEventSynchronize": ("cuEventSynchronize", (event,)),
            "cudaEventRecord": ("cuEventRecord", (event, stream)),
            "cudaEventQuery": ("cuEventQuery", (event,)),
        }
        if call.name in others:
            yield as_traced(call.name, *others[call.name])
        elif "GraphLaunch" in call.name and call.operations:
            yield as_traced(call.name, "cuGraphLaunch", (self.graph_of(call.operations), stream))
        else:
            for operation in call.operations:
                yield lasting(operation)
                yield as_traced(call.name, *self.submission(operation, stream, "Ex" in call.name))

    def graph_of(self, nodes):
        """A graph for one launch, since the nodes' lengths differ from each launch to the next."""
        stream, graph = self.stream("capture"), c_void_p()
        cu.StreamBeginCapture_v2(stream, 0)
        for node in nodes:
            cu.raw.simulatedNextDuration(c_uint64(node.nanoseconds))
            function, arguments = self.submission(node, stream)
            assert cu.raw[function](*arguments) == 0
        cu.StreamEndCapture(stream, byref(graph))
        return made_by(cu.GraphInstantiateWithFlags, graph, 0)

    def submission(self, operation, stream, is_extended=False):
        """The name and the arguments of the driver's function that queues `operation`."""
        size = c_size_t(operation.bytes)
        if operation.what == "kernel":
            kernel, sides = self.kernel(operation.name), (operation.grid, operation.block)
            if is_extended:
                return "cuLaunchKernelEx", (config(*sides, stream), kernel, None, None)
            return "cuLaunchKernel", (kernel, *shape(*sides, stream))
        if operation.what == "memset":
            return "cuMemsetD8Async", (self.on_device, 0, size, stream)
        on_host = self.pageable if "Pageable" in operation.name else self.pinned
        if "HtoD" in operation.name:
            return "cuMemcpyHtoDAsync_v2", (self.on_device, on_host, size, stream)
        if "DtoH" in operation.name:
            return "cuMemcpyDtoHAsync_v2", (on_host, self.on_device, size, stream)
        return "cuMemcpyDtoDAsync_v2", (self.on_device, self.on_device, size, stream)
