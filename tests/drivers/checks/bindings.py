"""The few driver calls that the checks make, through each vendor's real bindings."""

import ctypes

import numpy as np


class Refused(Exception):
    def __init__(self, status):
        super().__init__(status)
        self.status = status


def ok(result):
    status, *values = result
    if int(status):
        raise Refused(int(status))
    return values[0] if len(values) == 1 else values


def words(values):
    return (ctypes.c_uint64 * len(values))(*map(int, values))


class Arguments:
    """`kernelParams` for Python ints (as int), `np.uint64` addresses and other NumPy scalars."""

    def __init__(self, values):
        self.values = [np.array(np.int32(v) if type(v) is int else v) for v in values]
        self.table = np.array([v.ctypes.data for v in self.values], np.uint64)
        self.address = self.table.ctypes.data


class Bindings:
    """Attributes are driver functions without their prefix. They raise `Refused`."""

    def __getattr__(self, name):
        function = getattr(self.api, self.prefix + name)
        return lambda *args: ok(function(*args))

    def compile(self, source, options=(), expressions=(), output=None, target=None):
        """Returns the image and the lowered names."""

        def rtc(name, *args):
            return ok(getattr(self.rtc, self.rtc_prefix + name)(*args))

        program = rtc("CreateProgram", source.encode(), b"program.cu", 0, [], [])
        for expression in expressions:
            rtc("AddNameExpression", program, expression.encode())
        options = [option.encode() for option in (target or self.target, *options)]
        rtc("CompileProgram", program, len(options), options)
        output = output or self.output
        image = bytearray(rtc(f"Get{output}Size", program))
        rtc(f"Get{output}", program, image)
        names = [rtc("GetLoweredName", program, e.encode()) for e in expressions]
        return bytes(image), [n.decode() if isinstance(n, bytes) else str(n) for n in names]

    def function(self, module, name):
        return self.ModuleGetFunction(module, name.encode())

    def read(self, address, count, dtype=np.int32):
        self.synchronize()
        host = np.empty(count, dtype)
        self.copy(host.ctypes.data, address, host.nbytes)
        self.synchronize()
        return host.tolist()

    def upload(self, values, dtype=np.int32):
        host = np.array(values, dtype)
        address = self.allocate(host.nbytes)
        self.copy(address, host.ctypes.data, host.nbytes)
        self.synchronize()
        return address

    def launch(self, function, *values, grid=1, block=1, shared=0, stream=0):
        args = Arguments(values)
        self.launch_raw(function, grid, 1, 1, block, 1, 1, shared, stream, args.address, 0)

    def add_kernel(self, graph, function, *values, deps=(), grid=1, block=1):
        args = Arguments(values)
        params = self.kernel_params(function, args.address, grid, block)
        return self.GraphAddKernelNode(graph, self.nodes(deps), len(deps), params)

    def set_kernel(self, exec_, node, function, *values, grid=1, block=1):
        args = Arguments(values)
        params = self.kernel_params(function, args.address, grid, block)
        self.GraphExecKernelNodeSetParams(exec_, node, params)
        for value in args.values:
            value[...] = 0

    def add_child(self, graph, child, deps=()):
        return self.GraphAddChildGraphNode(graph, self.nodes(deps), len(deps), child)

    def raw(self, name, *args):
        """Calls a symbol of the driver, where the bindings differ between vendors or versions."""
        function = ctypes.CDLL(self.library)[self.prefix + name]
        pointers = [a if isinstance(a, ctypes.Array) else ctypes.c_void_p(int(a)) for a in args]
        ok([function(*pointers)])

    def begin_capture(self, stream, mode=0):
        """The modes are 0 for global, 1 for thread-local and 2 for relaxed."""
        modes = getattr(self.api, "CUstreamCaptureMode", None) or self.api.hipStreamCaptureMode
        self.StreamBeginCapture(stream, modes(mode))

    def allocate_async(self, nbytes, stream):
        address = words([0])
        self.raw("MemAllocAsync" if self.prefix == "cu" else "MallocAsync", address, nbytes, stream)
        return np.uint64(address[0])

    def free_async(self, address, stream):
        self.raw("MemFreeAsync" if self.prefix == "cu" else "FreeAsync", address, stream)

    def capture_info(self, stream):
        """Returns the status, the id, the graph and the dependencies, as integers."""
        cells = [words([0]) for _ in range(5)]
        self.raw("StreamGetCaptureInfo_v2", stream, *cells)
        *info, first, count = (cell[0] for cell in cells)
        return *info, list((ctypes.c_uint64 * count).from_address(first))

    def set_dependencies(self, stream, nodes, add=False):
        self.raw("StreamUpdateCaptureDependencies", stream, words(nodes), len(nodes), not add)

    def node_types(self, graph):
        nodes, count, kind = words([0] * 16), words([16]), words([0])
        self.raw("GraphGetNodes", graph, nodes, count)
        return [self.raw("GraphNodeGetType", node, kind) or kind[0] for node in nodes[: count[0]]]

    def edges(self, graph):
        first, second, count = words([0] * 16), words([0] * 16), words([16])
        self.raw("GraphGetEdges", graph, first, second, count)
        return set(zip(first[: count[0]], second, strict=False))

    def instantiate(self, graph):
        return self.GraphInstantiateWithFlags(graph, 0)


class Cuda(Bindings):
    prefix, rtc_prefix, output = "cu", "nvrtc", "CUBIN"
    launch_name, library = "cuLaunchKernel", "libcuda.so.1"
    target, other_target = "--gpu-architecture=sm_90", "--gpu-architecture=sm_80"

    def __init__(self):
        from cuda.bindings import driver, nvrtc

        self.api, self.rtc = driver, nvrtc
        self.Init(0)
        self.contexts = [
            self.DevicePrimaryCtxRetain(index) for index in range(self.DeviceGetCount())
        ]
        self.launch_raw, self.synchronize = self.LaunchKernel, self.CtxSynchronize
        self.free = lambda address: self.MemFree(int(address))
        self.GraphInstantiateWithFlags = self.GraphInstantiate
        self.nodes = lambda nodes: [driver.CUgraphNode(int(node)) for node in nodes]

    def select(self, index):
        self.context = self.contexts[index]
        self.CtxSetCurrent(self.context)

    def enable_peer(self, index):
        self.CtxEnablePeerAccess(self.contexts[index], 0)

    def allocate(self, nbytes):
        return np.uint64(int(self.MemAlloc(nbytes)))

    def pinned(self, nbytes):
        return np.uint64(int(self.MemHostAlloc(nbytes, 0)))

    def stream(self):
        return self.StreamCreate(1)

    def event(self, flags=0):
        return self.EventCreate(flags)

    def copy(self, dest, src, nbytes, stream=0):
        self.MemcpyAsync(int(dest), int(src), nbytes, stream)

    def fill(self, dest, value, count, stream=0):
        self.MemsetD32Async(int(dest), value, count, stream)

    def kernel_params(self, function, args, grid, block):
        p = self.api.CUDA_KERNEL_NODE_PARAMS()
        p.func, p.kernelParams, p.gridDimX, p.blockDimX = function, args, grid, block
        p.gridDimY = p.gridDimZ = p.blockDimY = p.blockDimZ = 1
        return p

    def _copy(self, dest, src, nbytes):
        p = self.api.CUDA_MEMCPY3D()
        p.dstMemoryType = p.srcMemoryType = self.api.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        p.dstDevice, p.srcDevice, p.WidthInBytes, p.Height, p.Depth = (
            int(dest),
            int(src),
            nbytes,
            1,
            1,
        )
        return p, self.context

    def _fill(self, dest, value, count, width=4):
        p = self.api.CUDA_MEMSET_NODE_PARAMS()
        p.dst, p.value, p.width, p.elementSize, p.height = int(dest), value, count, width, 1
        return p, self.context

    def add_copy(self, graph, *copy):
        return self.GraphAddMemcpyNode(graph, [], 0, *self._copy(*copy))

    def set_copy(self, exec_, node, *copy):
        self.GraphExecMemcpyNodeSetParams(exec_, node, *self._copy(*copy))

    def add_fill(self, graph, *fill):
        return self.GraphAddMemsetNode(graph, [], 0, *self._fill(*fill))

    def set_fill(self, exec_, node, *fill):
        self.GraphExecMemsetNodeSetParams(exec_, node, *self._fill(*fill))

    def condition(self, graph, default=None):
        flags = int(default is not None)
        handle = self.GraphConditionalHandleCreate(graph, self.context, default or 0, flags)
        return np.uint64(int(handle))

    def conditional_params(self, condition, kind, size=1):
        params = self.api.CUgraphNodeParams()
        params.type = self.api.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        p = params.conditional
        p.handle, p.size, p.ctx = int(condition), size, self.context
        p.type = getattr(self.api.CUgraphConditionalNodeType, f"CU_GRAPH_COND_TYPE_{kind}")
        return params

    def add_conditional(self, graph, condition, kind, size=1, deps=()):
        """Returns the node, and then its bodies."""
        params = self.conditional_params(condition, kind, size)
        edge_data = [None] * (self.api.CUDA_VERSION >= 13000)
        node = self.GraphAddNode(graph, list(deps), *edge_data, len(deps), params)
        return node, *params.conditional.phGraph_out


class Hip(Bindings):
    prefix, rtc_prefix, output = "hip", "hiprtc", "Code"
    launch_name, library = "hipModuleLaunchKernel", "libamdhip64.so"
    target, other_target = "--offload-arch=gfx942", "--offload-arch=gfx1100"

    def __init__(self):
        from rocm.bindings import hip, hiprtc

        self.api, self.rtc = hip, hiprtc
        self.select, self.synchronize = self.SetDevice, self.DeviceSynchronize
        self.launch_raw, self.nodes = self.ModuleLaunchKernel, words
        self.free = lambda address: self.Free(int(address))
        self.default = hip.hipMemcpyKind.hipMemcpyDefault

    def enable_peer(self, index):
        self.DeviceEnablePeerAccess(index, 0)

    def allocate(self, nbytes):
        return np.uint64(int(self.Malloc(nbytes)))

    def pinned(self, nbytes):
        return np.uint64(int(self.HostMalloc(nbytes, 0)))

    def stream(self):
        return self.StreamCreateWithFlags(1)

    def event(self, flags=0):
        return self.EventCreateWithFlags(flags)

    def copy(self, dest, src, nbytes, stream=0):
        self.MemcpyAsync(int(dest), int(src), nbytes, self.default, stream)

    def fill(self, dest, value, count, stream=0):
        self.MemsetD32Async(int(dest), value, count, stream)

    def kernel_params(self, function, args, grid, block):
        p = self.api.hipKernelNodeParams()
        p.func, p.kernelParams, p.gridDim.x, p.blockDim.x = function, args, grid, block
        p.gridDim.y = p.gridDim.z = p.blockDim.y = p.blockDim.z = 1
        return p

    def _fill(self, dest, value, count, width=4):
        p = self.api.hipMemsetParams()
        p.dst, p.value, p.width, p.elementSize, p.height = int(dest), value, count, width, 1
        return p

    def add_copy(self, graph, dest, src, nbytes):
        return self.GraphAddMemcpyNode1D(graph, 0, 0, int(dest), int(src), nbytes, self.default)

    def set_copy(self, exec_, node, dest, src, nbytes):
        self.GraphExecMemcpyNodeSetParams1D(exec_, node, int(dest), int(src), nbytes, self.default)

    def add_fill(self, graph, *fill):
        return self.GraphAddMemsetNode(graph, 0, 0, self._fill(*fill))

    def set_fill(self, exec_, node, *fill):
        self.GraphExecMemsetNodeSetParams(exec_, node, self._fill(*fill))
