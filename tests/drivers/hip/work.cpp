// HIP: memory, streams, events, modules and direct launches.
#include "api.h"

Task copy_of(void* dest, const void* src, size_t size, hipMemcpyKind kind) {
    require(kind <= hipMemcpyDefault, InvalidValue, "unknown kind of copy");
    bool to_device = kind == hipMemcpyHostToDevice || kind == hipMemcpyDeviceToDevice;
    bool from_device = kind == hipMemcpyDeviceToHost || kind == hipMemcpyDeviceToDevice;
    auto side = [&](bool device) {
        return kind == hipMemcpyDefault ? AnySide : device ? DeviceSide : HostSide;
    };
    Task task = copy_task(Address(dest), side(to_device), Address(src), side(from_device), size);
    task.context = &current();
    task.direction = kind;
    return task;
}

// HIP gives a null pointer for zero bytes, and waits for the device before it frees.
static void* allocation(Region::Kind kind, size_t size) {
    return size ? reinterpret_cast<void*>(allocate(kind, size)) : nullptr;
}

static void free_allocation(Region::Kind kind, void* address) {
    if (!address) return;
    drain(region_of(Address(address), 1).context);
    release(kind, Address(address));
}

hipError_t hipMalloc(void** out, size_t size) { CALL(*out = allocation(Region::OnDevice, size)); }
hipError_t hipHostMalloc(void** out, size_t size, unsigned) {
    CALL(*out = allocation(Region::Pinned, size));
}
hipError_t hipFree(void* address) { CALL(free_allocation(Region::OnDevice, address)); }
hipError_t hipHostFree(void* address) { CALL(free_allocation(Region::Pinned, address)); }

hipError_t hipMallocAsync(void** out, size_t size, hipStream_t stream) {
    CALL(*out = reinterpret_cast<void*>(allocate_async(size, stream)));
}

hipError_t hipFreeAsync(void* address, hipStream_t stream) {
    CALL(free_async(Address(address), stream));
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
    CALL(*total = settings.memory; *free = *total - current().device->used);
}

// hipPointerAttribute_t as of HIP 6, which renumbered the memory types.
struct PointerAttributes {
    enum { Unregistered, Host, Device } type;
    int device;
    const void *on_device, *on_host;
    int managed;
    unsigned flags;
};

static PointerAttributes attributes_of(const void* address) {
    Region region = region_of(Address(address), 1);
    if (!region.context) return {PointerAttributes::Unregistered, -2};
    int device = region.context->device->index;
    if (region.kind == Region::Pinned) return {PointerAttributes::Host, device, address, address};
    return {PointerAttributes::Device, device, address};
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* out, const void* address) {
    CALL(*reinterpret_cast<PointerAttributes*>(out) = attributes_of(address));
}

hipError_t hipMemcpy(void* dest, const void* src, size_t size, hipMemcpyKind kind) {
    CALL(run_now(copy_of(dest, src, size, kind)));
}

hipError_t hipMemcpyAsync(void* dest, const void* src, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
    CALL(enqueue(stream, copy_of(dest, src, size, kind)));
}

hipError_t hipMemcpyPeerAsync(void* dest, int dest_device, const void* src, int src_device,
                              size_t size, hipStream_t stream) {
    CALL(enqueue(stream, peer_copy_task(Address(dest), primary_context(dest_device), Address(src),
                                        primary_context(src_device), size)));
}

hipError_t hipMemsetAsync(void* dest, int value, size_t count, hipStream_t stream) {
    CALL(enqueue(stream, fill_task(Address(dest), value & 255, 1, count)));
}

hipError_t hipMemsetD8Async(hipDeviceptr_t dest, unsigned char value, size_t count,
                            hipStream_t stream) {
    CALL(enqueue(stream, fill_task(Address(dest), value, 1, count)));
}

hipError_t hipMemsetD16Async(hipDeviceptr_t dest, unsigned short value, size_t count,
                             hipStream_t stream) {
    CALL(enqueue(stream, fill_task(Address(dest), value, 2, count)));
}

hipError_t hipMemsetD32Async(hipDeviceptr_t dest, int value, size_t count, hipStream_t stream) {
    CALL(enqueue(stream, fill_task(Address(dest), value, 4, count)));
}

hipError_t hipStreamCreate(hipStream_t* out) { CALL(publish(out, new_stream(current(), true))); }
hipError_t hipStreamDestroy(hipStream_t stream) { CALL(retire(*find<Stream>(stream))); }

hipError_t hipStreamCreateWithFlags(hipStream_t* out, unsigned flags) {
    CALL(publish(out, new_stream(current(), !(flags & hipStreamNonBlocking))));
}

hipError_t hipStreamQuery(hipStream_t handle) {
    WORK(query(stream_end(handle), *stream_at(handle)->context));
}

hipError_t hipStreamSynchronize(hipStream_t handle) {
    WORK(wait_for(stream_end(handle), *stream_at(handle)->context));
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    WORK(wait_event(stream, event, flags));
}

hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) {
    CALL(enqueue(stream, host_task(function, data)));
}

hipError_t hipEventCreate(hipEvent_t* out) { CALL(publish(out, new_event(true))); }
hipError_t hipEventDestroy(hipEvent_t event) { CALL(retire(*event_at(event))); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { WORK(record(event, stream)); }

EXPORT hipError_t hipEventRecordWithFlags(hipEvent_t event, hipStream_t stream, unsigned flags) {
    WORK(record(event, stream, flags));
}

hipError_t hipEventCreateWithFlags(hipEvent_t* out, unsigned flags) {
    CALL(publish(out, new_event(!(flags & hipEventDisableTiming))));
}

hipError_t hipEventQuery(hipEvent_t handle) {
    WORK(query(event_mark(handle), *event_at(handle)->context));
}

hipError_t hipEventSynchronize(hipEvent_t handle) {
    WORK(wait_for(event_mark(handle), *event_at(handle)->context));
}

hipError_t hipEventElapsedTime(float* out, hipEvent_t start, hipEvent_t end) {
    CALL(elapsed(out, start, end));
}

hipError_t hipModuleLoadData(hipModule_t* out, const void* image) {
    CALL(publish(out, load_module(image)));
}
hipError_t hipModuleUnload(hipModule_t module) { CALL(unload_module(module)); }

hipError_t hipModuleGetFunction(hipFunction_t* out, hipModule_t module, const char* name) {
    CALL(*out = hipFunction_t(function_named(module, name)));
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t* address, size_t* size, hipModule_t module,
                              const char* name) {
    CALL({
        Region variable = variable_named(module, name);
        if (address) *address = hipDeviceptr_t(variable.start);
        if (size) *size = variable.size;
    });
}

hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t handle) {
    CALL({
        auto function = find<Function>(handle);
        *value = attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? function->max_threads
                 : attribute == HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES   ? function->static_shared
                 : attribute == HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                     ? function->max_dynamic_shared
                     : 0;
    });
}

hipError_t hipFuncSetAttribute(const void*, hipFuncAttribute, int) {
    CALL(refuse(hipErrorInvalidDeviceFunction, "it does not take a module's function"));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz,
                                 unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                 hipStream_t stream, void** params, void** extra) {
    WORK(enqueue(stream,
                 kernel_task({function, {gx, gy, gz}, {bx, by, bz}, shared, params, extra})));
}
