// The folder of sources, descriptions and twins, by image, and the Python tool that fills it.
#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "core.h"

namespace standin {

namespace {

auto& sources_folder = *new string(environment("STANDIN_SOURCES"));
auto& twins_folder = *new string(environment("STANDIN_TWINS"));
auto& python = *new string(environment("STANDIN_PYTHON"));
auto& tool = *new string(environment("STANDIN_TOOL"));
auto& cxx = *new string(environment("STANDIN_CXX"));

}  // namespace

// Drivers get no length, so they too take it from the image.
size_t image_size(const void* image) {
    if (strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG))
        return strlen(static_cast<const char*>(image));
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    return std::max(header.e_shoff + header.e_shnum * header.e_shentsize,
                    header.e_phoff + header.e_phnum * header.e_phentsize);
}

string image_key(const void* image, size_t size) {
    uint64_t hash = std::hash<std::string_view>()({static_cast<const char*>(image), size});
    char key[48];
    snprintf(key, sizeof key, "%016lx-%zu", hash, size);
    return key;
}

string store_path(const string& name) {
    return (name.find(".source") == string::npos ? twins_folder : sources_folder) + "/" + name;
}

void write_file(const string& path, const string& data) {
    string draft = path + ".XXXXXX";
    int file = mkostemp(draft.data(), O_CLOEXEC);
    bool whole = file >= 0 && write(file, data.data(), data.size()) == ssize_t(data.size());
    if (!whole || rename(draft.c_str(), path.c_str()))
        fprintf(stderr, "stand-in driver: cannot write %s: %m\n", path.c_str());
    if (file >= 0) close(file);
}

string read_file(const string& path) {
    string data;
    int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return data;
    char chunk[16384];
    for (ssize_t got; (got = read(file, chunk, sizeof chunk)) > 0;) data.append(chunk, got);
    close(file);
    return data;
}

void run_tool(const char* verb, const string& key) {
    string source = store_path(key + ".source"), stem = store_path(key);
    const char* command[] = {
        python.c_str(), "-ES",        tool.c_str(), verb,
        source.c_str(), stem.c_str(), cxx.c_str(),  vendor.hip ? "hip" : "cuda",
        nullptr};
    // Its own process group keeps a Ctrl-C that is meant for the program away from it.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t child;
    if (!posix_spawn(&child, command[0], nullptr, &attributes, const_cast<char**>(command),
                     environ))
        while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
        }
    posix_spawnattr_destroy(&attributes);
}

}  // namespace standin
