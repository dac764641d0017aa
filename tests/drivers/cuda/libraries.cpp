// CUDA: libraries. One belongs to no context, and loads a module into each that uses it.
#include "api.h"

struct Library : Object {
    static constexpr char name[] = "library";
    string image;
    shared_ptr<Module> description;
    vector<shared_ptr<LibraryKernel>> kernels;
    std::map<Context*, shared_ptr<Module>> modules;
};

namespace {

Module& module_in(Context& context, Library& library) {
    if (!library.modules.count(&context)) {
        auto module = load_module(library.image.c_str(), &context);
        give_handle(Module::name, module);
        for (auto& kernel : library.kernels)
            module->functions[kernel->index]->kernel = kernel->handle;
        library.modules.emplace(&context, module);
    }
    return *library.modules[&context];
}

const Function& description_of(CUkernel handle) {
    auto kernel = find<LibraryKernel>(handle);
    return *kernel->library->description->functions[kernel->index];
}

}  // namespace

Function& function_in(Context& context, CUkernel handle) {
    auto kernel = find<LibraryKernel>(handle);
    return *module_in(context, *kernel->library).functions[kernel->index];
}

CUresult cuLibraryLoadData(CUlibrary* out, const void* image, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
    CALL({
        auto library = std::make_shared<Library>();
        library->description = load_module(image, nullptr);
        library->image.assign(static_cast<const char*>(image), image_size(image));
        publish(out, library);
        for (size_t index = 0; index < library->description->functions.size(); index++) {
            auto kernel = library->kernels.emplace_back(std::make_shared<LibraryKernel>());
            kernel->library = library.get(), kernel->index = index;
            give_handle(LibraryKernel::name, kernel);
        }
    });
}

CUresult cuLibraryUnload(CUlibrary handle) {
    CALL({
        auto library = find<Library>(handle);
        for (auto& [context, module] : library->modules)
            if (module->handle && context->retains) unload_module(CUmodule(module->handle));
        for (auto& kernel : library->kernels) retire(*kernel);
        retire(*library);
    });
}

CUresult cuLibraryGetKernel(CUkernel* out, CUlibrary library, const char* name) {
    CALL({
        for (auto& kernel : find<Library>(library)->kernels)
            if (name && description_of(CUkernel(kernel->handle)).symbol == name)
                return void(*out = CUkernel(kernel->handle));
        refuse(NotFound, "the image has no such kernel");
    });
}

CUresult cuLibraryGetModule(CUmodule* out, CUlibrary library) {
    CALL(*out = CUmodule(module_in(current(), *find<Library>(library)).handle));
}

CUresult cuKernelGetLibrary(CUlibrary* out, CUkernel kernel) {
    CALL(*out = CUlibrary(find<LibraryKernel>(kernel)->library->handle));
}

CUresult cuKernelGetFunction(CUfunction* out, CUkernel kernel) {
    CALL(*out = CUfunction(function_in(current(), kernel).handle));
}

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
    CALL(*name = description_of(kernel).symbol.c_str());
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
    CALL(parameter_info(description_of(kernel), index, offset, size));
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel,
                              CUdevice device) {
    CALL(*value = function_attribute(function_in(primary_context(device), kernel), attribute));
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                              CUdevice device) {
    CALL(set_function_attribute(function_in(primary_context(device), kernel), attribute, value));
}
