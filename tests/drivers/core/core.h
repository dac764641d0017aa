// The model of a GPU driver that both stand-ins share. One lock guards all of it.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace standin {

using std::shared_ptr;
using std::string;
using std::vector;
using Address = uintptr_t;

// The vendors agree on these numbers, where both have the error.
enum Status {
    Success = 0,
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    InvalidConfiguration = 9,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    NoBinaryForGpu = 209,
    PeerAccessUnsupported = 217,
    UnsupportedPtxVersion = 222,
    InvalidHandle = 400,
    IllegalState = 401,
    NotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    OutOfResources = 701,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    ContextDestroyed = 709,
    MisalignedAddress = 716,
    LaunchFailed = 719,
    CooperativeLaunchTooLarge = 720,
    NotSupported = 801,
    CaptureUnsupported = 900,
    CaptureInvalidated = 901,
    CaptureMerge = 902,
    CaptureUnmatched = 903,
    CaptureUnjoined = 904,
    CaptureIsolation = 905,
    CaptureImplicit = 906,
    CapturedEvent = 907,
    CaptureWrongThread = 908,
    InvalidClusterSize = 912,
};

struct Vendor {
    bool hip;
    const char* compiler;  // The prefix of its compiler's functions.
    const char* arch;
    long version;
    bool (*needs_context)(const string& call);
};
extern const Vendor vendor;

// ---- calls.cpp: settings, counts, refusals and injected errors

struct Settings {
    std::atomic<long> version, devices, memory, peers, mps, seed, verbose;
    std::atomic<long> idle, held, copy_resize, fill_resize;
};
extern Settings settings;
extern std::mutex big_lock;
extern bool forked;

string environment(const char* name, const char* fallback = "");
uint64_t random_below(uint64_t limit);
const char* words_for(int status);

[[noreturn]] void refuse(int status, const char* reason);
inline void require(bool holds, int status, const char* reason) {
    if (!holds) refuse(status, reason);
}
// Notes misuse that a real driver would let pass.
void violation(const string& what);

struct Call {
    string name;
    bool needs_context = false, unsafe_in_capture = false;
    std::atomic<long> count{0};
    std::atomic<bool> armed{false};
    long skip = 0, times = 0;
    double rate = 0;
    int status = 0;
    bool sticky = false;
};
Call& call_named(const char* symbol);
int enter(Call& call, void (*body)(void*), void* closure);

template <class Body>
int enter(Call& call, Body body) {
    return enter(call, [](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
}

inline bool skipped(Call& call) {
    if (!settings.idle || call.armed) return false;
    call.count.fetch_add(1, std::memory_order_relaxed);
    return true;
}

// The body of a driver function: counted, locked, and ended by the first refusal.
#define CALL(...)                             \
    static Call& call = call_named(__func__); \
    return Result(enter(call, [&] { __VA_ARGS__; }))

// The same for a function that does nothing at all in idle mode.
#define WORK(...)                             \
    static Call& call = call_named(__func__); \
    return Result(skipped(call) ? 0 : enter(call, [&] { __VA_ARGS__; }))

// The same for one that, in idle mode and if `safe`, touches only its thread's state: no lock.
#define QUICK(safe, ...)                       \
    static Call& call = call_named(__func__);  \
    auto body = [&] { __VA_ARGS__; };          \
    return Result((safe) && skipped(call) ? (body(), 0) : enter(call, body))

// Sets the status of a call that has not failed, such as a query.
void answer(int status);

struct Unlocked {
    Unlocked() { big_lock.unlock(); }
    ~Unlocked() { big_lock.lock(); }
};

// Reports two threads that are inside calls on one graph object at once.
class Exclusive {
   public:
    explicit Exclusive(const void* object) {
        if (!settings.idle) claim(object);
    }
    ~Exclusive() {
        if (slot_) slot_->store(nullptr);
    }

   private:
    void claim(const void* object);
    std::atomic<const void*>* slot_ = nullptr;
};

// ---- handles.cpp: a handle is never given out twice, so a stale one is always refused

struct Object {
    const char* kind = nullptr;
    Address handle = 0;
    virtual ~Object() = default;
};

Address give_handle(const char* kind, shared_ptr<Object> object);
void retire(Object& object);
const shared_ptr<Object>& find_object(const char* kind, const void* handle);
bool is_live(const char* kind, const void* handle);
void tally(const char* kind, long change);

template <class T>
shared_ptr<T> find(const void* handle) {
    return std::static_pointer_cast<T>(find_object(T::name, handle));
}

template <class T>
shared_ptr<T> find(Address handle) {
    return find<T>(reinterpret_cast<const void*>(handle));
}

template <class T, class Handle>
void publish(Handle* out, const shared_ptr<T>& object) {
    require(out, InvalidValue, "null result pointer");
    *out = reinterpret_cast<Handle>(give_handle(T::name, object));
}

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

struct Task {
    enum Kind { Empty, Kernel, Copy, Fill, Host, Child, If, While, Switch } kind = Empty;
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

// ---- execute.cpp: only the worker thread calls these, without the lock

// The conditions of one launch, by handle. One with no value is undefined.
using Conditions = std::map<Address, std::optional<unsigned>>;

void catch_faults();
int execute(const Task& task, bool backwards, Conditions& conditions);
// Writes out what kernels have printed. Any thread may call this one.
void flush_printed();

// ---- graphs.cpp

struct Graph;
struct Exec;

struct Node : Object {
    static constexpr char name[] = "node";
    Address graph;
    unsigned index;
    Task task;
    vector<unsigned> deps;
    vector<shared_ptr<Graph>> bodies;
    vector<Address> body_handles;  // The array that the driver lends to the caller.
};

struct Condition : Object {
    static constexpr char name[] = "condition";
    const Graph* graph;
    Context* context;
    std::optional<unsigned> initial;
    bool used = false;
};

struct Graph : Object {
    static constexpr char name[] = "graph";
    vector<shared_ptr<Node>> nodes;
    const Graph* parent = nullptr;  // The graph with the node that owns this one.
    vector<shared_ptr<Condition>> conditions;
    std::weak_ptr<Exec> exec;
    bool capturing = false;  // Whether a stream capture is adding to it.
};

// The tasks of one graph within a plan, and the task that owns them.
struct Body {
    unsigned first, count, owner;
};

// An executable as the device sees it. A launch brings it the updates made since the last one.
struct Plan {
    vector<Task> tasks;
    vector<vector<unsigned>> successors;
    vector<unsigned> indegrees, body_of;
    vector<Body> bodies;  // The first is the graph that was instantiated.
    Conditions conditions;  // As each launch finds them.
};
using Changes = vector<std::pair<unsigned, Task>>;

struct Mark {
    shared_ptr<Stream> stream;
    uint64_t position = 0;
    bool reached() const;
};

struct Exec : Object {
    static constexpr char name[] = "exec";
    std::map<Address, Body> graphs;
    Context* context;
    bool straight = true;  // Whether each node follows just the one before it.
    uint64_t null_stream_work = 0;  // How much the legacy stream had been given at instantiation.
    vector<Task> tasks;
    vector<bool> dirty, stuck;
    vector<unsigned> changed;
    shared_ptr<Plan> plan;
    bool has_twins = false;
    long leaked = 0;
    Mark last;
};

shared_ptr<Graph> new_graph(const Graph* parent = nullptr);
void destroy_graph(const void* graph);
// Refuses a list that has a node twice, or a node of another graph.
vector<Address> nodes_in(const Graph& graph, const void* list, size_t count);
// Both vendors number the types of node alike, HIP from its version 6.
int node_type(const void* node);
Address add_node(const void* graph, const void* deps, size_t count, Task task);
void list_nodes(const void* graph, void* nodes, size_t* count);
void list_edges(const void* graph, void* from, void* to, size_t* count);
shared_ptr<Exec> instantiate(const void* graph);
void destroy_exec(const void* exec);
void update_kernel(const void* exec, const void* node, Launch launch);
void update_node(const void* exec, const void* node, Task task);
void enable_node(const void* exec, const void* node, bool enabled);
void launch_graph(const void* exec, const void* stream);

// ---- bodies.cpp: child graphs, clones, and conditional nodes, which only CUDA has

Address new_condition(const void* graph, Context& context, std::optional<unsigned> initial);
Node& add_conditional(const void* graph, const void* deps, size_t count, Task task);
Address add_child(const void* graph, const void* deps, size_t count, const void* child);
Address child_graph(const void* node);
Address clone_graph(const void* graph);
// Refuses to instantiate a graph whose conditions or bodies break the rules.
void check_bodies(const Graph& graph);

// ---- plans.cpp: only the worker thread calls these, with the lock

void run_task(const Task& task, Context& context, Conditions& conditions);
void run_plan(Plan& plan, Changes& changes, Context& context);

// ---- queue.cpp: streams, events and the worker thread

struct Operation {
    vector<Mark> waits;
    Task task;
    shared_ptr<Plan> plan;
    Changes changes;
    shared_ptr<double> stamp;
};

struct Capture;

struct Stream : Object, std::enable_shared_from_this<Stream> {
    static constexpr char name[] = "stream";
    Context* context;
    bool blocking = false;
    std::deque<Operation> queue;
    uint64_t submitted = 0, wanted = 0, finished = 0;
    size_t backlog = 0;
    shared_ptr<Capture> capture;
    vector<Address> dependencies;  // The nodes that the next captured one will follow.
    Mark end() { return {shared_from_this(), submitted}; }
};

struct Event : Object {
    static constexpr char name[] = "event";
    Context* context;
    bool timed;
    Mark mark;
    shared_ptr<double> stamp;
    shared_ptr<Capture> capture;
    vector<Address> dependencies;  // Those of the capturing stream that recorded it.
};

shared_ptr<Stream> new_stream(Context& context, bool blocking);
shared_ptr<Stream> stream_at(const void* handle);
shared_ptr<Event> new_event(bool timed);
shared_ptr<Event> event_at(const void* handle);
Mark submit(Stream& stream, Operation operation);
void enqueue(const void* stream, Task task);
void run_now(Task task);
void record(const void* event, const void* stream);
void wait_event(const void* stream, const void* event);
// These two return the point that a poll or a wait on the host is about.
Mark stream_end(const void* stream);
Mark event_mark(const void* event);
void query(const Mark& mark, Context& context);
void wait_for(Mark mark, Context& context);
void elapsed(float* milliseconds, const void* start, const void* end);
// Waits for one context's work, or for everyone's.
void drain(const Context* context);
bool on_worker();

// ---- stream_capture.cpp

// Sets this thread's stream capture mode, and returns the one before.
int exchange_capture_mode(int mode);
void check_capture(const Call& call);
// With no graph, the capture makes its own.
void begin_capture(const void* stream, int mode, const void* graph = nullptr,
                   const void* deps = nullptr, size_t count = 0);
Address end_capture(const void* stream);
// Returns the status. The other results are optional, and only an active capture has them.
int capture_info(const void* stream, void* id = nullptr, void* graph = nullptr,
                 void* deps = nullptr, size_t* count = nullptr);
void update_dependencies(const void* stream, const void* deps, size_t count, unsigned flags);
// Ruins any capture in a context that is about to be synchronised as a whole.
void require_no_capture(const Context& context);
// Each of these two ruins the capture that it finds.
void require_not_capturing(Stream& stream);
void require_not_captured(Event& event);
void capture_task(Stream& stream, Task task);
void capture_wait(const shared_ptr<Stream>& stream, Event& event);

}  // namespace standin
