// Contexts, memory and modules, and the tasks that use them.
#pragma once

#include "calls.h"

namespace standin {

// ---- contexts.cpp

struct Stream;

struct Device {
    int index;
    string arch;
    int sm;  // 0 on HIP.
    long used = 0;
    struct Context* primary = nullptr;
    unsigned max_shared() const;
    unsigned max_params() const;
    unsigned warp() const;
};

struct Context : Object {
    static constexpr char name[] = "context";
    Device* device;
    long retains = 0;
    int fault = 0;
    vector<Context*> peers;
    shared_ptr<Stream> legacy;
    Context& healthy();
    bool reaches(const Context* other) const;
};

extern bool initialized;
void initialize();
Device& device_at(int index);
Context& new_context(Device& device);
Context& primary_context(int index);
// Returns a primary context that exists already, or null. It needs no lock.
Context* known_primary(int index);
vector<Context*>& context_stack();
Context& current();
bool can_access_peer(int index, int peer);
void set_peer_access(Context& peer, bool enabled);

// ---- memory.cpp

struct Region {
    enum Kind { Pageable, OnDevice, Pinned } kind = Pageable;
    Context* context = nullptr;
    Address start = 0;
    size_t size = 0;
    bool owned = false;
};

Address allocate(Region::Kind kind, size_t size);
void release(Region::Kind kind, Address address);
// Frees an allocation that is known to be live. It refuses nothing.
void discard(Address address);
// Makes every access to an allocation fault, or ends that and fills it with garbage.
void set_accessible(Address address, bool accessible);
void adopt(Region region);
void disown(Address start);
void charge(Device& device, long bytes);
// Refuses a range that leaves its allocation, or whose allocation is gone.
Region region_of(Address address, size_t size);
bool reachable(const Context& context, Address address);
bool mapped(const void* address, size_t size);

// ---- modules.cpp and capture.cpp

struct Module;
struct Link;
struct TwinKernel;

struct Dims {
    unsigned x = 0, y = 0, z = 0;
    uint64_t volume() const { return uint64_t(x) * y * z; }
};

struct Function : Object {
    static constexpr char name[] = "function";
    string symbol;
    Module* module;
    vector<unsigned> offsets, sizes;
    unsigned param_bytes = 0, static_shared = 0, max_threads = 1024, max_dynamic_shared = 0;
    Dims cluster = {}, required_block = {};
    bool large_clusters = false;
    const TwinKernel* twin = nullptr;
    Address kernel = 0;  // The library's kernel that this function is of, if any.
};

struct Module : Object, std::enable_shared_from_this<Module> {
    static constexpr char name[] = "module";
    Context* context;
    string key;
    vector<shared_ptr<Function>> functions;
    vector<std::pair<string, size_t>> variables;
    vector<Address> adopted;
    void* library = nullptr;
    Link* link = nullptr;
    ~Module();
};

size_t image_size(const void* image);
string image_key(const void* image, size_t size);
string store_path(const string& name);
void write_file(const string& path, const string& data);
string read_file(const string& path);
void run_tool(const char* verb, const string& key);

// With no context, the module only describes the image, and its functions get no handles.
shared_ptr<Module> load_module(const void* image, Context* context = &current());
void unload_module(const void* handle);
Address function_named(const void* module, const char* name);
Region variable_named(const void* module, const char* name);
// Gives up the lock while the twin is built.
void load_twin(Module& module);

// ---- tasks.cpp: checked units of work

struct Launch {
    const void* function;
    Dims grid, block;
    unsigned shared;
    void** params;
    void** extra;
    Dims cluster = {};
    bool cooperative = false;
};

struct Event;
struct Lease;

struct Task {
    enum Kind {
        Empty, Kernel, Copy, Fill, Host, Child, If, While, Switch, Alloc, Free, Record, Wait
    } kind = Empty;
    bool enabled = true, cooperative = false, uses_extra = false;
    Context* context = nullptr;
    shared_ptr<Module> module;
    Function* function = nullptr;
    Dims grid, block, cluster;
    unsigned shared = 0, value = 0, width = 1;
    string args;
    Address dest = 0, src = 0;
    size_t count = 0;
    int direction = 0;  // The kind that a HIP copy was given.
    Region::Kind dest_kind = Region::Pageable, src_kind = Region::Pageable;
    Context *dest_context = nullptr, *src_context = nullptr;
    void (*callback)(void*) = nullptr;
    shared_ptr<Lease> lease;
    shared_ptr<Event> event;
    Address condition = 0;
    unsigned first_body = 0, body_count = 0;  // Among its plan's bodies.
};

enum Side { AnySide, HostSide, DeviceSide };

Task kernel_task(const Launch& launch, bool updating = false);
void check_attributes(const Task& task);
Task copy_task(Address dest, Side dest_side, Address src, Side src_side, size_t size);
Task peer_copy_task(Address dest, Context& to, Address src, Context& from, size_t size);
Task fill_task(Address dest, unsigned value, unsigned width, size_t count);
Task host_task(void (*callback)(void*), void* data);
Task event_task(Task::Kind kind, const void* event);

// ---- pools.cpp: stream-ordered memory

// Memory that tasks allocate and free. It keeps its address while a task or its user holds it.
struct Lease {
    Address address;
    bool in_graph;
    shared_ptr<Lease> held;  // Itself, from the submission of its allocation to that of its free.
    ~Lease();
};

Address allocate_async(size_t size, const void* stream);
void free_async(Address address, const void* stream);
// Frees stream-ordered memory at once. Returns false for any other memory.
bool free_lease(Address address);
// Accounts for the allocation and free nodes of one launch, or refuses the launch.
void launch_leases(const vector<Task>& tasks, bool auto_free);

// ---- execute.cpp: only the worker thread calls these, without the lock

// The conditions of one launch, by handle. One with no value is undefined.
using Conditions = std::map<Address, std::optional<unsigned>>;

void catch_faults();
int execute(const Task& task, bool backwards, Conditions& conditions);
// Writes out what kernels have printed. Any thread may call this one.
void flush_printed();

}  // namespace standin
