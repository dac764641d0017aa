// HIP: errors and devices.
#include <cstddef>
#include <cstdio>
#include <utility>

#include "api.h"

static_assert(+InvalidHandle == hipErrorInvalidHandle && +NotReady == hipErrorNotReady &&
              +IllegalAddress == hipErrorIllegalAddress &&
              +InvalidConfiguration == hipErrorInvalidConfiguration);

namespace {

const std::pair<int, const char*> error_names[] = {
#include "errors.inc"
};

thread_local hipError_t last_error = hipSuccess;

// hipDeviceProp_t as of HIP 6, which older headers lack. A test reads it through the bindings.
struct Properties {
    char name[256], identity[32];
    size_t total_memory, shared_per_block;
    int registers, warp_size;
    size_t pitch;
    int max_threads, max_block[3], max_grid[3];
    char unused[812];
    char arch[256], rest[56];
};
static_assert(offsetof(Properties, arch) == 1160 && sizeof(Properties) == 1472);

int attribute_of(const Device& device, hipDeviceAttribute_t attribute) {
    switch (attribute) {
        case hipDeviceAttributeMaxThreadsPerBlock:
        case hipDeviceAttributeMaxBlockDimX:
        case hipDeviceAttributeMaxBlockDimY:
        case hipDeviceAttributeMaxBlockDimZ: return 1024;
        case hipDeviceAttributeMaxGridDimX: return 0x7fffffff;
        case hipDeviceAttributeMaxGridDimY:
        case hipDeviceAttributeMaxGridDimZ: return 65536;
        case hipDeviceAttributeMaxSharedMemoryPerBlock: return device.max_shared();
        case hipDeviceAttributeWarpSize: return device.warp();
        case hipDeviceAttributeMultiprocessorCount: return 108;
        default: return 0;
    }
}

Properties properties_of(const Device& device) {
    Properties p = {};
    const char* arch = device.arch.c_str();
    snprintf(p.name, sizeof p.name, "Stand-in %s (not a GPU)", arch);
    snprintf(p.arch, sizeof p.arch, device.warp() == 64 ? "%s:sramecc+:xnack-" : "%s", arch);
    p.total_memory = settings.memory, p.shared_per_block = device.max_shared();
    p.warp_size = device.warp();
    p.max_threads = p.max_block[0] = p.max_block[1] = p.max_block[2] = 1024;
    p.max_grid[0] = 0x7fffffff, p.max_grid[1] = p.max_grid[2] = 65536;
    return p;
}

}  // namespace

const Vendor standin::vendor = {true, "hiprtc", "gfx942", 70100000,
                                [](const string&) { return false; }};

hipError_t Result(int status) {
    if (status && status != NotReady) last_error = hipError_t(status);
    return hipError_t(status);
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipPeekAtLastError() { return last_error; }

const char* hipGetErrorName(hipError_t error) {
    for (auto [code, name] : error_names)
        if (code == error) return name;
    return "hipErrorUnknown";
}

const char* hipGetErrorString(hipError_t error) {
    return words_for(error) ? words_for(error) : hipGetErrorName(error);
}

hipError_t hipInit(unsigned flags) { CALL(require(!flags, InvalidValue, "flags must be 0")); }
hipError_t hipDriverGetVersion(int* version) { CALL(*version = settings.version); }
hipError_t hipRuntimeGetVersion(int* version) { CALL(*version = settings.version); }
hipError_t hipGetDeviceCount(int* count) { CALL(*count = settings.devices); }
hipError_t hipSetDevice(int index) {
    QUICK(known_primary(index), context_stack() = {&primary_context(index)});
}
hipError_t hipDeviceSynchronize() {
    WORK(require_no_capture(current()); drain(&current()); current());
}

hipError_t hipGetDevice(int* index) {
    auto& stack = context_stack();
    QUICK(initialized, *index = stack.empty() ? 0 : stack.back()->device->index);
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
    CALL(*value = attribute_of(device_at(device), attribute));
}

EXPORT hipError_t device_properties(Properties* out, int device) asm("hipGetDevicePropertiesR0600");
hipError_t device_properties(Properties* out, int device) {
    return Result(enter(call_named("hipGetDeviceProperties"),
                        [&] { *out = properties_of(device_at(device)); }));
}

hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) {
    CALL(*can = can_access_peer(device, peer));
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
    CALL(require(!flags, InvalidValue, "flags must be 0");
         set_peer_access(primary_context(peer), true));
}

hipError_t hipDeviceDisablePeerAccess(int peer) {
    CALL(set_peer_access(primary_context(peer), false));
}
