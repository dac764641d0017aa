// CUDA: memory, streams, events, modules and direct launches.
#include "api.h"

void set_attribute(Dims& cluster, bool& cooperative, CUlaunchAttributeID id,
                   const CUlaunchAttributeValue& value) {
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) cooperative = value.cooperative;
}

CUresult cuMemAlloc(CUdeviceptr* out, size_t size) {
    CALL(*out = allocate(Region::OnDevice, size));
}
CUresult cuMemFree(CUdeviceptr address) { CALL(release(Region::OnDevice, address)); }
CUresult cuMemAllocHost(void** out, size_t size) {
    CALL(*out = (void*)allocate(Region::Pinned, size));
}
CUresult cuMemFreeHost(void* address) { CALL(release(Region::Pinned, Address(address))); }
CUresult cuMemAllocAsync(CUdeviceptr*, size_t, CUstream) { CALL(refuse(NotSupported, "no pools")); }

CUresult cuMemHostAlloc(void** out, size_t size, unsigned) {
    CALL(*out = (void*)allocate(Region::Pinned, size));
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    CALL(*total = settings.memory; *free = *total - current().device->used);
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
    CALL({
        Region region = region_of(address, 1);
        require(region.context, NotFound, "pageable memory");
        if (start) *start = region.start;
        if (size) *size = region.size;
    });
}

static void pointer_attribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
    Region region = region_of(address, 1);
    require(region.context, InvalidValue, "pageable memory");
    auto store = [&](auto value) { memcpy(out, &value, sizeof value); };
    switch (attribute) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: return store(region.context->handle);
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return store(region.context->device->index);
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return store(address);
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return store(region.start);
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return store(region.size);
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: return store(0);
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            return store(region.kind == Region::Pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
        default: refuse(NotSupported, "the stand-in lacks this attribute");
    }
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
    CALL(pointer_attribute(out, attribute, address));
}

CUresult cuMemcpy(CUdeviceptr dest, CUdeviceptr src, size_t size) {
    CALL(run_now(copy_task(dest, AnySide, src, AnySide, size)));
}

CUresult cuMemcpyHtoD(CUdeviceptr dest, const void* src, size_t size) {
    CALL(run_now(copy_task(dest, DeviceSide, Address(src), HostSide, size)));
}

CUresult cuMemcpyDtoH(void* dest, CUdeviceptr src, size_t size) {
    CALL(run_now(copy_task(Address(dest), HostSide, src, DeviceSide, size)));
}

CUresult cuMemcpyDtoD(CUdeviceptr dest, CUdeviceptr src, size_t size) {
    CALL(enqueue(nullptr, copy_task(dest, DeviceSide, src, DeviceSide, size)));
}

CUresult cuMemcpyAsync(CUdeviceptr dest, CUdeviceptr src, size_t size, CUstream stream) {
    CALL(enqueue(stream, copy_task(dest, AnySide, src, AnySide, size)));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dest, const void* src, size_t size, CUstream stream) {
    CALL(enqueue(stream, copy_task(dest, DeviceSide, Address(src), HostSide, size)));
}

CUresult cuMemcpyDtoHAsync(void* dest, CUdeviceptr src, size_t size, CUstream stream) {
    CALL(enqueue(stream, copy_task(Address(dest), HostSide, src, DeviceSide, size)));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dest, CUdeviceptr src, size_t size, CUstream stream) {
    CALL(enqueue(stream, copy_task(dest, DeviceSide, src, DeviceSide, size)));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dest, CUcontext dest_context, CUdeviceptr src,
                           CUcontext src_context, size_t size, CUstream stream) {
    CALL(enqueue(stream, peer_copy_task(dest, *find<Context>(dest_context), src,
                                        *find<Context>(src_context), size)));
}

CUresult cuMemsetD8(CUdeviceptr dest, unsigned char value, size_t count) {
    CALL(enqueue(nullptr, fill_task(dest, value, 1, count)));
}

CUresult cuMemsetD32(CUdeviceptr dest, unsigned value, size_t count) {
    CALL(enqueue(nullptr, fill_task(dest, value, 4, count)));
}

CUresult cuMemsetD8Async(CUdeviceptr dest, unsigned char value, size_t count, CUstream stream) {
    CALL(enqueue(stream, fill_task(dest, value, 1, count)));
}

CUresult cuMemsetD16Async(CUdeviceptr dest, unsigned short value, size_t count, CUstream stream) {
    CALL(enqueue(stream, fill_task(dest, value, 2, count)));
}

CUresult cuMemsetD32Async(CUdeviceptr dest, unsigned value, size_t count, CUstream stream) {
    CALL(enqueue(stream, fill_task(dest, value, 4, count)));
}

CUresult cuStreamCreate(CUstream* out, unsigned flags) {
    CALL(publish(out, new_stream(current(), !(flags & CU_STREAM_NON_BLOCKING))));
}

CUresult cuStreamCreateWithPriority(CUstream* out, unsigned flags, int) {
    CALL(publish(out, new_stream(current(), !(flags & CU_STREAM_NON_BLOCKING))));
}

CUresult cuStreamDestroy(CUstream stream) { CALL(retire(*find<Stream>(stream))); }
CUresult cuStreamQuery(CUstream handle) {
    WORK(query(stream_end(handle), *stream_at(handle)->context));
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    WORK(wait_event(stream, event));
}

CUresult cuStreamSynchronize(CUstream handle) {
    WORK(wait_for(stream_end(handle), *stream_at(handle)->context));
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* out) {
    CALL(*out = CUcontext(stream_at(stream)->context->handle));
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    CALL(enqueue(stream, host_task(function, data)));
}

CUresult cuEventCreate(CUevent* out, unsigned flags) {
    CALL(publish(out, new_event(!(flags & CU_EVENT_DISABLE_TIMING))));
}

CUresult cuEventDestroy(CUevent event) { CALL(retire(*event_at(event))); }
CUresult cuEventRecord(CUevent event, CUstream stream) { WORK(record(event, stream)); }
CUresult cuEventQuery(CUevent handle) {
    WORK(query(event_mark(handle), *event_at(handle)->context));
}

CUresult cuEventSynchronize(CUevent handle) {
    WORK(wait_for(event_mark(handle), *event_at(handle)->context));
}

#undef cuEventElapsedTime
EXPORT Result cuEventElapsedTime(float* out, CUevent start, CUevent end) {
    CALL(elapsed(out, start, end));
}
EXPORT Result cuEventElapsedTime_v2(float* out, CUevent start, CUevent end) {
    CALL(elapsed(out, start, end));
}

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
    CALL(publish(out, load_module(image)));
}
CUresult cuModuleUnload(CUmodule module) { CALL(unload_module(module)); }

CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned, CUjit_option*, void**) {
    CALL(publish(out, load_module(image)));
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
    CALL(*out = CUfunction(function_named(module, name)));
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
    CALL({
        Region variable = variable_named(module, name);
        if (address) *address = variable.start;
        if (size) *size = variable.size;
    });
}

static int attribute_of(const Function& function, CUfunction_attribute attribute) {
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return function.max_threads;
        case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return function.static_shared;
        case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return function.max_dynamic_shared;
        case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: return function.cluster.x;
        case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT: return function.cluster.y;
        case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH: return function.cluster.z;
        default: return 0;
    }
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
    CALL({
        auto function = find<Function>(handle);
        *value = attribute_of(*function, attribute);
    });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    CALL({
        auto function = find<Function>(handle);
        if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
            function->large_clusters = value;
        if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;
        unsigned room = function->module->context->device->max_shared() - function->static_shared;
        require(unsigned(value) <= room, InvalidValue,
                "static plus dynamic exceed the device's limit");
        function->max_dynamic_shared = value;
    });
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t* offset, size_t* size) {
    CALL({
        auto function = find<Function>(handle);
        require(index < function->sizes.size(), InvalidValue, "no such parameter");
        *offset = function->offsets[index];
        if (size) *size = function->sizes[index];
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream, void** params,
                        void** extra) {
    WORK(enqueue(stream,
                 kernel_task({function, {gx, gy, gz}, {bx, by, bz}, shared, params, extra})));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params,
                          void** extra) {
    WORK({
        Launch launch = {function,
                         {config->gridDimX, config->gridDimY, config->gridDimZ},
                         {config->blockDimX, config->blockDimY, config->blockDimZ},
                         config->sharedMemBytes,
                         params,
                         extra};
        for (auto* each = config->attrs; each < config->attrs + config->numAttrs; each++)
            set_attribute(launch.cluster, launch.cooperative, each->id, each->value);
        enqueue(config->hStream, kernel_task(launch));
    });
}
