// Listens to the real compiler, and files each program's source under the hash of its images.
// The images themselves are the compiler's own, byte for byte.
#include <dlfcn.h>

#include <cstdio>
#include <map>

#include "core.h"

namespace standin {

namespace {

struct Program {
    string record;  // Fields of a kind and a value, each ended by a NUL.
    vector<string> expressions;
};

auto& programs = *new std::map<void*, Program>;
auto& compiler_path = *new string(environment("STANDIN_COMPILER"));
std::mutex programs_lock;

void* real_symbol(const string& name) {
    static void* library = dlopen(compiler_path.c_str(), RTLD_NOW);
    if (!library) fprintf(stderr, "stand-in driver: %s\n", dlerror()), abort();
    return dlsym(library, name.c_str());
}

template <class... Args>
int real(const string& name, Args... args) {
    return reinterpret_cast<int (*)(Args...)>(real_symbol(vendor.compiler + name))(args...);
}

Program& program_at(void* handle) {
    std::lock_guard guard(programs_lock);
    return programs[handle];
}

void note(string& record, const char* kind, const char* value) {
    record.append(kind).append(1, '\0').append(value ? value : "").append(1, '\0');
}

int create(void** out, const char* source, const char* name, int count, const char** headers,
           const char** names) {
    if (int status = real("CreateProgram", out, source, name, count, headers, names)) return status;
    string& record = program_at(*out).record;
    note(record, "source", source);
    for (int i = 0; i < count; i++)
        note(record, "path", names[i]), note(record, "text", headers[i]);
    return 0;
}

int add_expression(void* program, const char* expression) {
    if (int status = real("AddNameExpression", program, expression)) return status;
    program_at(program).expressions.push_back(expression);
    return 0;
}

void file_under_image(void* program, const string& format, const string& record) {
    size_t size = 0;
    if (real("Get" + format + "Size", program, &size) || size < 2) return;
    string image(size, '\0');
    if (real("Get" + format, program, image.data())) return;
    string key = image_key(image.data(), image_size(image.data()));
    write_file(store_path(key + ".source"), record);
    // Included files may have changed or gone by the time that the twin is built.
    if (record.find("#include") != string::npos || record.find("# include") != string::npos)
        run_tool("freeze", key);
}

int compile(void* program, int count, const char** options) {
    if (int status = real("CompileProgram", program, count, options)) return status;
    string record = program_at(program).record;
    for (int i = 0; i < count; i++) note(record, "option", options[i]);
    if (int major = 0, minor = 0; !vendor.hip && !real("Version", &major, &minor))
        note(record, "version", (std::to_string(major) + "." + std::to_string(minor)).c_str());
    for (const string& expression : program_at(program).expressions) {
        const char* lowered = nullptr;
        if (real("GetLoweredName", program, expression.c_str(), &lowered)) continue;
        note(record, "expression", expression.c_str()), note(record, "lowered", lowered);
    }
    program_at(program).record = record;
    return 0;
}

int get_image(const char* format, void* program, char* image) {
    if (int status = real(string("Get") + format, program, image)) return status;
    file_under_image(program, format, program_at(program).record);
    return 0;
}

int get_ptx(void* program, char* image) { return get_image("PTX", program, image); }
int get_cubin(void* program, char* image) { return get_image("CUBIN", program, image); }
int get_code(void* program, char* image) { return get_image("Code", program, image); }

int destroy(void** program) {
    if (program) {
        std::lock_guard guard(programs_lock);
        programs.erase(*program);
    }
    return real("DestroyProgram", program);
}

}  // namespace

// The library that bears the compiler's name asks here for each of its functions.
EXPORT void* standin_compiler_symbol(const char* name) {
    const std::pair<const char*, void*> hooks[] = {
        {"CreateProgram", (void*)create},   {"AddNameExpression", (void*)add_expression},
        {"CompileProgram", (void*)compile}, {"DestroyProgram", (void*)destroy},
        {"GetPTX", (void*)get_ptx},         {"GetCUBIN", (void*)get_cubin},
        {"GetCode", (void*)get_code},
    };
    for (auto [suffix, hook] : hooks)
        if (string(vendor.compiler) + suffix == name) return hook;
    return real_symbol(name);
}

}  // namespace standin
