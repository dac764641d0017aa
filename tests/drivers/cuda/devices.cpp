// CUDA: entry points, errors, devices and contexts.
#include <dlfcn.h>

#include <cstdio>

#include "api.h"

static_assert(+InvalidContext == CUDA_ERROR_INVALID_CONTEXT && +NotReady == CUDA_ERROR_NOT_READY &&
              +IllegalAddress == CUDA_ERROR_ILLEGAL_ADDRESS &&
              +InvalidClusterSize == CUDA_ERROR_INVALID_CLUSTER_SIZE);

namespace {

// Each ABI of each function, oldest first, from cudaTypedefs.h and cuda.h.
const struct Abi {
    const char* name;
    int since;
    const char* symbol;
    bool needs_context;
} abis[] = {
#include "functions.inc"
};

const std::pair<int, const char*> error_names[] = {
#include "errors.inc"
};

bool needs_context(const string& name) {
    // These list the error for the context that they are given, or for none at all.
    for (auto prefix : {"cuDevice", "cuCtx", "cuPointer", "cuInit", "cuDriver"})
        if (name.rfind(prefix, 0) == 0) return false;
    for (auto& abi : abis)
        if (name == abi.name) return abi.needs_context;
    return false;
}

int attribute_of(const Device& device, CUdevice_attribute attribute) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 0x7fffffff;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return device.max_shared();
        case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY: return 64 << 10;
        case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return device.warp();
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 108;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return device.sm / 10;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return device.sm % 10;
        case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: return device.sm >= 90;
        case CU_DEVICE_ATTRIBUTE_MPS_ENABLED: return settings.mps;
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return device.index;
        case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
        case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
        case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
        case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
        case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED: return 1;
        default: return 0;
    }
}

CUcontext handle_of(const Context* context) {
    return context ? reinterpret_cast<CUcontext>(context->handle) : nullptr;
}

Context& context_at(CUcontext handle) {
    return *static_cast<Context*>(find_object(Context::name, handle).get());
}

void* own_symbol(const char* symbol) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return dlsym(self, symbol);
}

}  // namespace

const Vendor standin::vendor = {false, "nvrtc", "sm_90", DRIVER_VERSION, needs_context};

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* found) {
    const Abi* chosen = nullptr;
    for (auto& abi : abis)
        if (!strcmp(abi.name, name) && abi.since <= version) chosen = &abi;
    *function = chosen && chosen->since <= settings.version ? own_symbol(chosen->symbol) : nullptr;
    if (!*function) *function = placeholder_for(name);
    if (found)
        *found = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

// NVRTC calls this, and crashes if it is missing.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetErrorName(CUresult error, const char** text) {
    for (auto [code, name] : error_names)
        if (code == error) return *text = name, CUDA_SUCCESS;
    return *text = nullptr, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
    if (const char* words = words_for(error)) return *text = words, CUDA_SUCCESS;
    return cuGetErrorName(error, text);
}

CUresult cuInit(unsigned flags) { CALL(require(!flags, InvalidValue, "flags must be 0")); }
CUresult cuDriverGetVersion(int* version) { CALL(*version = settings.version); }
CUresult cuDeviceGetCount(int* count) { CALL(*count = settings.devices); }
CUresult cuDeviceGet(CUdevice* device, int index) { CALL(*device = device_at(index).index); }
CUresult cuDeviceTotalMem(size_t* size, CUdevice device) {
    CALL(device_at(device); *size = settings.memory);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
    CALL(snprintf(name, size, "Stand-in %s (not a GPU)", device_at(device).arch.c_str()));
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    CALL(*value = attribute_of(device_at(device), attribute));
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
    CALL(*can = can_access_peer(device, peer));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) {
    CALL(Context& context = primary_context(device); context.retains++; *out = handle_of(&context));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    CALL({
        Context& context = primary_context(device);
        require(context.retains > 0, InvalidContext, "the primary context is not retained");
        context.retains--;
    });
}

CUresult cuDevicePrimaryCtxReset(CUdevice) {
    CALL(violation("the primary context, which other libraries share, was reset"));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
    CALL(*flags = 0; *active = primary_context(device).retains > 0);
}

static Result create_context(CUcontext* out, CUdevice device) {
    return Result(enter(call_named("cuCtxCreate"), [&] {
        Context& context = new_context(device_at(device));
        context.retains = 1;
        context_stack().push_back(&context);
        *out = handle_of(&context);
    }));
}

// A header declares only one of these two.
EXPORT Result cuCtxCreate_v2(CUcontext* out, unsigned, CUdevice device) {
    return create_context(out, device);
}

EXPORT Result cuCtxCreate_v4(CUcontext* out, CUctxCreateParams*, unsigned, CUdevice device) {
    return create_context(out, device);
}

CUresult cuCtxDestroy(CUcontext handle) {
    CALL({
        Context& context = context_at(handle);
        require(&context != context.device->primary, InvalidContext, "it is a primary context");
        drain(&context);
        auto& stack = context_stack();
        if (!stack.empty() && stack.back() == &context) stack.pop_back();
        context.retains = 0;
        retire(context);
    });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
    Context* first = known_primary(0);
    bool known = first && handle == handle_of(first);
    QUICK(known, context_stack().push_back(known ? first : &context_at(handle)));
}

CUresult cuCtxPopCurrent(CUcontext* out) {
    auto& stack = context_stack();
    QUICK(!stack.empty(), {
        require(!stack.empty(), InvalidContext, "this thread has no current context");
        if (out) *out = handle_of(stack.back());
        stack.pop_back();
    });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    CALL({
        auto& stack = context_stack();
        Context* context = handle ? &context_at(handle) : nullptr;
        if (!stack.empty()) stack.pop_back();
        if (context) stack.push_back(context);
    });
}

CUresult cuCtxGetCurrent(CUcontext* out) {
    CALL(*out = handle_of(context_stack().empty() ? nullptr : context_stack().back()));
}

CUresult cuCtxGetDevice(CUdevice* device) { CALL(*device = current().device->index); }
CUresult cuCtxSynchronize() { WORK(require_no_capture(current()); drain(&current()); current()); }

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
    CALL(current(); *least = 0; *greatest = -5);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    CALL(require(!flags, InvalidValue, "flags must be 0"); set_peer_access(context_at(peer), true));
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) { CALL(set_peer_access(context_at(peer), false)); }
