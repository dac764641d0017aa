// Modules. Their kernels, layouts and limits come from the real image; only the code is the twin's.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "../twin/link.h"
#include "core.h"

namespace standin {

namespace {

// Reads the words that images.py writes.
struct Words {
    string text;
    size_t at = 0;
    bool more() const { return at < text.size(); }
    string word() {
        size_t start = at;
        at = text.find_first_of(" \n", at) + 1;
        return text.substr(start, at - 1 - start);
    }
    long number() { return atol(word().c_str()); }
};

string description_of(const string& key, const void* image, size_t size) {
    Unlocked unlocked;
    string text = read_file(store_path(key + ".info"));
    if (!text.empty()) return text;
    write_file(store_path(key + ".image"), string(static_cast<const char*>(image), size));
    run_tool("describe", key);
    return read_file(store_path(key + ".info"));
}

void check_target(const Device& device, const string& format, const string& arch, long needs) {
    int sm = atoi(arch.c_str() + 3);
    bool runs = vendor.hip ? arch == device.arch
                           : sm <= device.sm && (format == "ptx" || sm / 10 == device.sm / 10);
    require(runs, NoBinaryForGpu, "the image is for another architecture");
    require(needs <= settings.version, format == "ptx" ? UnsupportedPtxVersion : InvalidImage,
            "the image needs a newer driver");
}

shared_ptr<Function> read_function(Words& words, Module& module) {
    auto function = std::make_shared<Function>();
    function->module = &module;
    function->symbol = words.word();
    function->static_shared = words.number();
    function->max_threads = words.number();
    for (Dims* dims : {&function->cluster, &function->required_block})
        for (auto side : {&Dims::x, &Dims::y, &Dims::z}) dims->*side = words.number();
    function->max_dynamic_shared = ((vendor.hip ? 64 : 48) << 10) - function->static_shared;
    for (long count = words.number(); count--;) {
        function->offsets.push_back(words.number());
        function->sizes.push_back(words.number());
        function->param_bytes = function->offsets.back() + function->sizes.back();
    }
    return function;
}

// Each module gets a copy of its own, and with it its own variables.
void* open_twin(const string& key) {
    static std::atomic<long> copies;
    Unlocked unlocked;
    string path = store_path(key + ".so");
    if (access(path.c_str(), R_OK)) run_tool("build", key);
    string code = read_file(path);
    if (code.empty()) return nullptr;
    path += "." + std::to_string(getpid()) + "." + std::to_string(copies++);
    write_file(path, code);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) fprintf(stderr, "stand-in driver: %s\n", dlerror());
    unlink(path.c_str());
    return library;
}

bool same_layout(const Function& function, const TwinKernel& twin) {
    const TwinParam* param = twin.params;
    for (unsigned size : function.sizes)
        if (param++->size != size) return false;
    return param->size == 0;
}

Address twin_variable(Module& module, const string& name) {
    auto* variable = static_cast<const TwinVariable*>(dlsym(module.library, "standin_variables"));
    while (variable->name && name != variable->name) variable++;
    return Address(variable->address);
}

}  // namespace

Module::~Module() {
    if (library) dlclose(library);
}

shared_ptr<Module> load_module(const void* image, Context* context) {
    auto module = std::make_shared<Module>();
    module->context = context;
    require(image, InvalidValue, "null image");
    size_t size = image_size(image);
    require(size && mapped(image, size), InvalidImage, "the image is empty or cut short");
    module->key = image_key(image, size);
    Words words{description_of(module->key, image, size)};
    require(words.more(), NotSupported, "the stand-in's tool could not describe the image");
    string format = words.word(), arch = words.word();
    long needs = words.number();
    require(format != "invalid" && (format == "hsaco") == vendor.hip, InvalidImage,
            "not an image of this vendor");
    if (context) check_target(*context->device, format, arch, needs);
    while (words.more()) {
        if (words.word() == "kernel") {
            module->functions.push_back(read_function(words, *module));
        } else {
            string name = words.word();
            module->variables.emplace_back(name, words.number());
        }
    }
    if (context)
        for (auto& function : module->functions) give_handle(Function::name, function);
    return module;
}

void unload_module(const void* handle) {
    auto module = find<Module>(handle);
    module->context->healthy();
    for (auto& function : module->functions) retire(*function);
    for (Address start : module->adopted) disown(start);
    retire(*module);
}

Address function_named(const void* module, const char* name) {
    for (auto& function : find<Module>(module)->functions)
        if (name && function->symbol == name) return function->handle;
    refuse(NotFound, "the image has no such kernel");
}

void load_twin(Module& module) {
    if (module.library) return;
    void* library = open_twin(module.key);
    require(library, NotSupported, "this image has no host twin; the reason is on stderr");
    if (module.library) return void(dlclose(library));
    module.library = library;
    module.link = static_cast<Link*>(dlsym(library, "standin_link"));
    auto* twins = static_cast<const TwinKernel*>(dlsym(library, "standin_kernels"));
    for (auto& function : module.functions)
        for (auto* twin = twins; twin->name; twin++)
            if (function->symbol == twin->name && same_layout(*function, *twin))
                function->twin = twin;
    const Address page = sysconf(_SC_PAGESIZE);
    for (auto& [name, size] : module.variables) {
        Address start = twin_variable(module, name), first = start / page * page;
        if (!start || !module.handle) continue;
        // The host may write a const variable, and the linker may have put it beside code.
        mprotect(reinterpret_cast<void*>(first), start + size - first,
                 PROT_READ | PROT_WRITE | PROT_EXEC);
        adopt({Region::OnDevice, module.context, start, size});
        module.adopted.push_back(start);
    }
}

Region variable_named(const void* handle, const char* name) {
    auto module = find<Module>(handle);
    for (auto& [symbol, size] : module->variables) {
        if (!name || symbol != name) continue;
        load_twin(*module);
        if (Address start = twin_variable(*module, symbol)) return region_of(start, size);
    }
    refuse(NotFound, "the image has no such variable");
}

}  // namespace standin
