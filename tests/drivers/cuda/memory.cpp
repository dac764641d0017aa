// CUDA: allocations, copies and memsets.
#include "api.h"

CUresult cuMemAlloc(CUdeviceptr* out, size_t size) {
    CALL(*out = allocate(Region::OnDevice, size));
}
CUresult cuMemFree(CUdeviceptr address) { CALL(release(Region::OnDevice, address)); }
CUresult cuMemAllocHost(void** out, size_t size) {
    CALL(*out = (void*)allocate(Region::Pinned, size));
}
CUresult cuMemFreeHost(void* address) { CALL(release(Region::Pinned, Address(address))); }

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
