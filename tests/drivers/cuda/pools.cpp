// CUDA: stream-ordered memory, from the one pool that each device has.
#include "api.h"

namespace {

struct Pool : Object {
    static constexpr char name[] = "pool";
    cuuint64_t threshold = 0;  // It has no effect, since the stand-in never keeps freed memory.
};

CUmemoryPool pool_of(CUdevice device) {
    static auto& pools = *new std::map<int, Address>;
    Address& pool = pools[device_at(device).index];
    if (!pool) pool = give_handle(Pool::name, std::make_shared<Pool>());
    return CUmemoryPool(pool);
}

cuuint64_t& threshold_of(CUmemoryPool pool, CUmemPool_attribute attribute) {
    require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, NotSupported,
            "the stand-in lacks this attribute");
    return find<Pool>(pool)->threshold;
}

}  // namespace

CUresult cuDeviceGetMemPool(CUmemoryPool* out, CUdevice device) { CALL(*out = pool_of(device)); }

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* out, CUdevice device) {
    CALL(*out = pool_of(device));
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    CALL(*static_cast<cuuint64_t*>(value) = threshold_of(pool, attribute));
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    CALL(threshold_of(pool, attribute) = *static_cast<cuuint64_t*>(value));
}

CUresult cuMemAllocAsync(CUdeviceptr* out, size_t size, CUstream stream) {
    CALL(*out = allocate_async(size, stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* out, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    CALL(require(pool == pool_of(current().device->index), NotSupported,
                 "the stand-in allocates from the current device's pool only");
         *out = allocate_async(size, stream));
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { CALL(free_async(address, stream)); }
