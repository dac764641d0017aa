// The model of a GPU driver that both stand-ins share. One lock guards all of it.
// This header has graphs, streams and captures, and includes the two that they build on.
#pragma once

#include "resources.h"

namespace standin {

// ---- graphs.cpp

struct Graph;
struct Exec;

struct Node : Object {
    static constexpr char name[] = "node";
    Address graph, original = 0;  // The second is the node that this one was cloned from.
    unsigned index;
    Task task;
    vector<unsigned> deps;
    vector<shared_ptr<Graph>> bodies;
    vector<Address> lent;  // The array of bodies or arguments that the driver lends to the caller.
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
    vector<shared_ptr<Object>> user_objects;  // One entry for each reference.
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
    vector<shared_ptr<Object>> user_objects;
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
    bool has_twins = false, auto_free = false;
    long leaked = 0;
    Mark last;
};

shared_ptr<Graph> new_graph(const Graph* parent = nullptr);
void destroy_graph(const void* graph);
// Whether a capture is adding to the graph, or to one that it owns.
bool is_capturing(const Graph& graph);
void check_node(const Task& task);
// Refuses a list that has a node twice, or a node of another graph.
vector<Address> nodes_in(const Graph& graph, const void* list, size_t count);
// Both vendors number the types of node alike, HIP from its version 6.
int node_type(const void* node);
Address add_node(const void* graph, const void* deps, size_t count, Task task);
void list_nodes(const void* graph, void* nodes, size_t* count);
void list_edges(const void* graph, void* from, void* to, size_t* count);

// ---- executables.cpp

shared_ptr<Exec> instantiate(const void* graph, uint64_t flags);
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
// In a capture, the flag 1 ("external") makes these two add a node.
void record(const void* event, const void* stream, unsigned flags = 0);
void wait_event(const void* stream, const void* event, unsigned flags);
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
// Refuses an unsafe call, and ruins the capture, where the modes forbid it.
void check_unsafe(const string& call);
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
