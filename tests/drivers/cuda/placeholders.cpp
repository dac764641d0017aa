// CUDA: functions that the stand-in lacks, but without which cuda.core rejects a driver.
#include "api.h"

namespace {

const char* const placeholder_names[] = {
    "cuGraphNodeSetParams", "cuGraphExecUpdate", "cuLibraryLoadFromFile", "cuLinkDestroy",
    "cuGreenCtxCreate", "cuGreenCtxDestroy", "cuCtxFromGreenCtx", "cuDevResourceGenerateDesc",
    "cuGreenCtxStreamCreate", "cuIpcOpenEventHandle", "cuMemPoolCreate", "cuMemPoolDestroy",
    "cuMemPoolSetAccess", "cuMemPoolImportFromShareableHandle", "cuMemPoolImportPointer",
    "cuGraphicsUnmapResources", "cuGraphicsUnregisterResource", "cuArray3DCreate", "cuArrayDestroy",
    "cuMipmappedArrayCreate", "cuMipmappedArrayDestroy", "cuMipmappedArrayGetLevel",
    "cuTexObjectCreate", "cuTexObjectDestroy", "cuSurfObjectCreate", "cuSurfObjectDestroy",
    "cuMemCreate", "cuMemRelease", "cuMemAddressReserve", "cuMemAddressFree", "cuMemMap",
    "cuMemUnmap", "cuMemSetAccess", "cuMemImportFromShareableHandle",
};

Result cuPlaceholder() { CALL(refuse(NotSupported, "the stand-in lacks this function")); }

}  // namespace

void* placeholder_for(const char* name) {
    for (const char* each : placeholder_names)
        if (!strcmp(each, name)) return reinterpret_cast<void*>(cuPlaceholder);
    return nullptr;
}
