// Graphs, executables and what an update may change.
#include <pthread.h>

#include <algorithm>

#include "core.h"

namespace standin {

namespace {

constexpr long hip_slot_bytes = 5800;  // Reported: 354 MiB after 2,000 updates of 32 nodes.
constexpr size_t hip_frame_bytes = 385;  // Reported: 21,800 frames overflow a stack of 8 MiB.

void check_node(const Task& task) {
    bool copy = task.kind == Task::Copy, fill = task.kind == Task::Fill;
    require(!(copy || fill) || task.count, InvalidValue, "a node of zero bytes");
    require(!copy || (task.dest_kind != Region::Pageable && task.src_kind != Region::Pageable),
            InvalidValue, "pageable memory in a graph");
    if (fill && task.dest_kind == Region::OnDevice)
        require(task.context->reaches(task.dest_context), InvalidValue,
                "the memory belongs to another device");
    if (vendor.hip && task.kind == Task::Kernel)
        require(task.context == &current(), InvalidValue, "the kernel is not the current device's");
}

void check_update(const Task& old, const Task& task) {
    require(task.kind == old.kind, InvalidValue, "the node is of another kind");
    require(task.context == old.context, InvalidValue, "an update cannot change the context");
    require(task.dest_kind == old.dest_kind && task.src_kind == old.src_kind &&
                task.dest_context == old.dest_context && task.src_context == old.src_context,
            InvalidValue, "an update cannot move to another kind of memory or another device");
    if (task.kind == Task::Copy) {
        require(task.count == old.count || settings.copy_resize, InvalidValue, "a new copy length");
        require(task.direction == old.direction, InvalidValue, "a new kind of copy");
        require(!vendor.hip || task.dest != task.src, InvalidValue, "equal source and destination");
    }
    if (task.kind == Task::Fill)
        require((task.count == old.count && task.width == old.width) || settings.fill_resize,
                InvalidValue, "a new memset width or element size");
}

unsigned index_in(Exec& exec, const void* handle) {
    exec.context->healthy();
    auto node = find<Node>(handle);
    auto body = exec.graphs.find(node->graph);
    require(body != exec.graphs.end(), InvalidValue, "the node belongs to another graph");
    require(node->index < body->second.count, InvalidValue,
            "the node was added after instantiation");
    return body->second.first + node->index;
}

// Whether a task lies in the body of a conditional node, at any depth.
bool is_conditional(const Exec& exec, unsigned index) {
    unsigned number = exec.plan->body_of[index], owner = exec.plan->bodies[number].owner;
    return number && (exec.tasks[owner].condition || is_conditional(exec, owner));
}

bool is_capturing(const Graph& graph) {
    for (auto& node : graph.nodes)
        for (auto& body : node->bodies)
            if (is_capturing(*body)) return true;
    return graph.capturing;
}

void retire_graph(Graph& graph) {
    for (auto& node : graph.nodes) {
        for (auto& body : node->bodies) retire_graph(*body);
        retire(*node);
    }
    for (auto& condition : graph.conditions) retire(*condition);
    retire(graph);
}

// Before 7.14, HIP recurses along the edges of a graph when it instantiates one.
void check_depth(const Graph& graph) {
    if (!vendor.hip || settings.version >= 71400000) return;
    vector<size_t> depths;
    size_t deepest = 0, size;
    for (auto& node : graph.nodes) {
        size_t depth = 1;
        for (unsigned dep : node->deps) depth = std::max(depth, depths[dep] + 1);
        depths.push_back(depth), deepest = std::max(deepest, depth);
    }
    if (deepest < 256) return;  // Any stack holds this, and finding the main one's end is slow.
    pthread_attr_t attributes;
    void* bottom;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    if (deepest * hip_frame_bytes > Address(&size) - Address(bottom))
        violation("a graph " + std::to_string(deepest) + " nodes deep overflows the stack");
}

// Before 7.2, the memsets of a straight-line graph keep their patterns in a pool that work on the
// null stream uses too.
void overwrite_patterns(Exec& exec, Changes& changes) {
    if (!vendor.hip || settings.version >= 70200000 || !exec.straight) return;
    if (exec.context->legacy->submitted == exec.null_stream_work) return;
    for (unsigned index = 0; index < exec.tasks.size(); index++)
        if (exec.tasks[index].kind == Task::Fill)
            changes.emplace_back(index, exec.tasks[index]).second.value = 0xcdcdcdcd;
}

void mark_changed(Exec& exec, unsigned index) {
    if (!exec.dirty[index]) exec.dirty[index] = true, exec.changed.push_back(index);
}

}  // namespace

shared_ptr<Graph> new_graph(const Graph* parent) {
    auto graph = std::make_shared<Graph>();
    graph->parent = parent;
    give_handle(Graph::name, graph);
    return graph;
}

void destroy_graph(const void* handle) {
    auto graph = find<Graph>(handle);
    require(!graph->parent, InvalidValue, "the driver owns a body");
    require(!is_capturing(*graph), IllegalState, "the graph is being captured");
    retire_graph(*graph);
}

vector<Address> nodes_in(const Graph& graph, const void* list, size_t count) {
    require(list || !count, InvalidValue, "a null list of nodes");
    auto* first = static_cast<const Address*>(list);
    vector<Address> nodes(first, first + count);
    for (Address node : nodes)
        require(find<Node>(node)->graph == graph.handle, InvalidValue,
                "the node belongs to another graph");
    std::sort(nodes.begin(), nodes.end());
    require(std::adjacent_find(nodes.begin(), nodes.end()) == nodes.end(), InvalidValue,
            "a dependency is repeated");
    return nodes;
}

int node_type(const void* node) {
    switch (find<Node>(node)->task.kind) {
        case Task::Kernel: return 0;
        case Task::Copy: return 1;
        case Task::Fill: return 2;
        case Task::Host: return 3;
        case Task::Child: return 4;
        case Task::Empty: return 5;
        default: return 13;
    }
}

Address add_node(const void* handle, const void* deps, size_t count, Task task) {
    auto graph = find<Graph>(handle);
    auto node = std::make_shared<Node>();
    check_node(task);
    for (Address dep : nodes_in(*graph, deps, count)) node->deps.push_back(find<Node>(dep)->index);
    node->graph = graph->handle, node->index = graph->nodes.size(), node->task = std::move(task);
    graph->nodes.push_back(node);
    return give_handle(Node::name, node);
}

void list_nodes(const void* graph, void* nodes, size_t* count) {
    size_t found = 0;
    for (auto& node : find<Graph>(graph)->nodes) {
        if (nodes && found == *count) break;
        if (nodes) static_cast<Address*>(nodes)[found] = node->handle;
        found++;
    }
    *count = found;
}

void list_edges(const void* handle, void* from, void* to, size_t* count) {
    auto graph = find<Graph>(handle);
    size_t found = 0;
    for (auto& node : graph->nodes) {
        for (unsigned dep : node->deps) {
            if (from && found == *count) return;
            if (from) static_cast<Address*>(from)[found] = graph->nodes[dep]->handle;
            if (to) static_cast<Address*>(to)[found] = node->handle;
            found++;
        }
    }
    *count = found;
}

shared_ptr<Exec> instantiate(const void* handle) {
    auto graph = find<Graph>(handle);
    auto exec = std::make_shared<Exec>();
    exec->context = &current();
    require(!is_capturing(*graph), IllegalState, "the graph is being captured");
    check_depth(*graph);
    check_bodies(*graph);
    exec->null_stream_work = exec->context->legacy->submitted;
    Plan& plan = *(exec->plan = std::make_shared<Plan>());
    vector<std::pair<const Graph*, unsigned>> graphs = {{graph.get(), 0}};  // With their owners.
    for (unsigned number = 0; number < graphs.size(); number++) {
        auto [source, owner] = graphs[number];
        unsigned first = exec->tasks.size(), count = source->nodes.size();
        plan.bodies.push_back(exec->graphs[source->handle] = {first, count, owner});
        plan.successors.resize(first + count), plan.body_of.resize(first + count, number);
        for (auto& condition : source->conditions)
            plan.conditions[condition->handle] = condition->initial;
        for (auto& node : source->nodes) {
            if (vendor.hip && node->task.context)
                require(node->task.context == exec->context, InvalidValue,
                        "a node of another device");
            exec->straight &= !node->index || node->deps == vector{node->index - 1};
            exec->tasks.emplace_back(node->task).first_body = graphs.size();
            for (auto& body : node->bodies) graphs.emplace_back(body.get(), first + node->index);
            plan.indegrees.push_back(node->deps.size());
            for (unsigned dep : node->deps)
                plan.successors[first + dep].push_back(first + node->index);
        }
    }
    plan.tasks = exec->tasks;
    exec->dirty.resize(plan.tasks.size()), exec->stuck.resize(plan.tasks.size());
    graph->exec = exec;
    return exec;
}

void destroy_exec(const void* handle) {
    auto exec = find<Exec>(handle);
    charge(*exec->context->device, -exec->leaked);
    tally("update_bytes", -exec->leaked);
    retire(*exec);
}

void update_kernel(const void* handle, const void* node, Launch launch) {
    auto exec = find<Exec>(handle);
    const Task& old = exec->tasks[index_in(*exec, node)];
    launch.cluster = old.cluster, launch.cooperative = old.cooperative;
    update_node(handle, node, kernel_task(launch, true));
}

void update_node(const void* handle, const void* node, Task task) {
    auto exec = find<Exec>(handle);
    unsigned index = index_in(*exec, node);
    Task& old = exec->tasks[index];
    check_node(task);
    check_update(old, task);
    if (task.kind == Task::Fill && settings.version < 12050 && is_conditional(*exec, index))
        return violation("updating a memset in a body is broken before 12.4.1");
    if (vendor.hip) {
        charge(*exec->context->device, hip_slot_bytes);
        exec->leaked += hip_slot_bytes;
        tally("update_bytes", hip_slot_bytes);
        // ROCm has been seen never to run a node again that was updated while disabled.
        if (!old.enabled) exec->stuck[index] = true;
    }
    exec->has_twins &= task.function == old.function;
    task.enabled = old.enabled;
    old = std::move(task);
    mark_changed(*exec, index);
}

void enable_node(const void* handle, const void* node, bool enabled) {
    auto exec = find<Exec>(handle);
    unsigned index = index_in(*exec, node);
    Task& task = exec->tasks[index];
    require(task.kind == Task::Kernel || task.kind == Task::Copy || task.kind == Task::Fill,
            InvalidValue, "only kernel, copy and memset nodes can be disabled");
    require(!is_conditional(*exec, index), NotSupported,
            "no manual says that a node in a body can be disabled");
    task.enabled = enabled && !exec->stuck[index];
    mark_changed(*exec, index);
}

void launch_graph(const void* handle, const void* stream_handle) {
    auto exec = find<Exec>(handle);
    auto stream = stream_at(stream_handle);
    require(stream->context == exec->context, InvalidValue,
            "the stream belongs to another context than the executable");
    require_not_capturing(*stream);
    for (size_t index = 0; !exec->has_twins && index < exec->tasks.size(); index++) {
        const Task& task = exec->tasks[index];
        if (task.kind != Task::Kernel) continue;
        load_twin(*shared_ptr<Module>(task.module));
        require(task.function->twin, NotSupported, "the twin's parameters differ from the image's");
    }
    exec->has_twins = true;
    Operation operation;
    operation.plan = exec->plan;
    for (unsigned index : exec->changed) {
        operation.changes.emplace_back(index, exec->tasks[index]);
        exec->dirty[index] = false;
    }
    exec->changed.clear();
    overwrite_patterns(*exec, operation.changes);
    // Only CUDA promises that an executable never overlaps itself.
    if (!vendor.hip) operation.waits.push_back(exec->last);
    exec->last = submit(*stream, std::move(operation));
}

}  // namespace standin
