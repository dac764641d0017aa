// CUDA: modules, their functions, and direct launches.
#include "api.h"

void set_attribute(Dims& cluster, bool& cooperative, CUlaunchAttributeID id,
                   const CUlaunchAttributeValue& value) {
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) cooperative = value.cooperative;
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

int function_attribute(const Function& function, CUfunction_attribute attribute) {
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

void set_function_attribute(Function& function, CUfunction_attribute attribute, int value) {
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
        function.large_clusters = value;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;
    unsigned room = function.module->context->device->max_shared() - function.static_shared;
    require(unsigned(value) <= room, InvalidValue, "static plus dynamic exceed the device's limit");
    function.max_dynamic_shared = value;
}

void parameter_info(const Function& function, size_t index, size_t* offset, size_t* size) {
    require(index < function.sizes.size(), InvalidValue, "no such parameter");
    *offset = function.offsets[index];
    if (size) *size = function.sizes[index];
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    CALL(*value = function_attribute(*find<Function>(function), attribute));
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    CALL(set_function_attribute(*find<Function>(function), attribute, value));
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
    CALL(parameter_info(*find<Function>(function), index, offset, size));
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
    CALL(*name = find<Function>(function)->symbol.c_str());
}

CUresult cuFuncGetModule(CUmodule* out, CUfunction function) {
    CALL(*out = CUmodule(find<Function>(function)->module->handle));
}

// A launch also takes a library's kernel, and runs it in the context of the stream.
static const void* launchable(CUfunction function, CUstream stream) {
    if (!is_live(LibraryKernel::name, function)) return function;
    return CUfunction(function_in(*stream_at(stream)->context, CUkernel(function)).handle);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream, void** params,
                        void** extra) {
    WORK(const void* own = launchable(function, stream);
         enqueue(stream, kernel_task({own, {gx, gy, gz}, {bx, by, bz}, shared, params, extra})));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params,
                          void** extra) {
    WORK({
        Launch launch = {launchable(function, config->hStream),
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
