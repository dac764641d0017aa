// Executables: instantiation, launches, and what an update may change.
#include <pthread.h>

#include <algorithm>

#include "core.h"

namespace standin {

namespace {

constexpr long hip_slot_bytes = 5800;  // Reported: 354 MiB after 2,000 updates of 32 nodes.
constexpr size_t hip_frame_bytes = 385;  // Reported: 21,800 frames overflow a stack of 8 MiB.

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

shared_ptr<Exec> instantiate(const void* handle, uint64_t flags) {
    auto graph = find<Graph>(handle);
    auto exec = std::make_shared<Exec>();
    exec->context = &current(), exec->auto_free = flags & 1;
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
        for (auto& object : source->user_objects) plan.user_objects.push_back(object);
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
    launch_leases(exec->tasks, exec->auto_free);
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
    // Event nodes are coarse: the whole launch waits, and an event stands for the whole launch.
    for (const Task& task : exec->tasks)
        if (task.kind == Task::Wait) operation.waits.push_back(task.event->mark);
    auto stamp = operation.stamp = std::make_shared<double>();
    exec->last = submit(*stream, std::move(operation));
    for (const Task& task : exec->tasks)
        if (task.kind == Task::Record)
            task.event->mark = exec->last, task.event->stamp = stamp, task.event->capture = nullptr;
}

}  // namespace standin
