// Nodes that own graphs: conditional nodes and children. And clones, which a child is made by.
#include "core.h"

namespace standin {

namespace {

// A graph with a conditional, allocation or free node has state that cannot exist twice.
void require_copyable(const Graph& graph, const char* reason) {
    for (auto& node : graph.nodes)
        require(!node->task.condition && !node->task.lease, NotSupported, reason);
}

shared_ptr<Graph> copy_of(const Graph& graph, const Graph* parent) {
    auto copy = new_graph(parent);
    copy->user_objects = graph.user_objects;
    for (auto& original : graph.nodes) {
        auto node = copy->nodes.emplace_back(std::make_shared<Node>(*original));
        node->graph = copy->handle, node->original = original->handle;
        for (auto& body : node->bodies) body = copy_of(*body, copy.get());
        give_handle(Node::name, node);
    }
    return copy;
}

void check_in_body(const Task& task, const Context& context) {
    require(task.kind != Task::Host, InvalidValue, "a body cannot hold a host node");
    require(!task.event, InvalidValue, "a body cannot hold an event node");
    require(!task.context || task.context == &context, InvalidValue,
            "a node in a body is of another context than the conditional node");
    require(task.dest_kind != Region::OnDevice || context.reaches(task.dest_context), InvalidValue,
            "a body writes memory that its device cannot reach");
    require(task.src_kind != Region::OnDevice || context.reaches(task.src_context), InvalidValue,
            "a body reads memory that its device cannot reach");
    require(!task.cooperative || (settings.version >= 12060 && !settings.mps), InvalidValue,
            "a body holds a cooperative kernel only from 12.6, and never under MPS");
}

// `context` is that of the conditional node around the graph, if there is one.
void check_graph(const Graph& graph, const Context* context) {
    for (auto& condition : graph.conditions)
        require(condition->used, InvalidValue, "a conditional handle has no node");
    for (auto& node : graph.nodes) {
        if (context) check_in_body(node->task, *context);
        for (auto& body : node->bodies)
            check_graph(*body, node->task.condition ? node->task.context : context);
    }
}

}  // namespace

Address new_condition(const void* handle, Context& context, std::optional<unsigned> initial) {
    auto graph = find<Graph>(handle);
    auto condition = graph->conditions.emplace_back(std::make_shared<Condition>());
    condition->graph = graph.get(), condition->context = &context, condition->initial = initial;
    return give_handle(Condition::name, condition);
}

Node& add_conditional(const void* handle, const void* deps, size_t count, Task task) {
    auto graph = find<Graph>(handle);
    auto condition = find<Condition>(task.condition);
    const Graph* holder = graph.get();
    while (holder && holder != condition->graph) holder = holder->parent;
    require(holder, InvalidValue, "the conditional handle belongs to another graph");
    require(!condition->used, InvalidValue, "the conditional handle has a node already");
    require(condition->context == task.context, InvalidValue,
            "the conditional handle belongs to another context");
    unsigned most = task.kind == Task::Switch ? ~0u : task.kind == Task::If ? 2 : 1;
    require(task.body_count && task.body_count <= most, InvalidValue, "a wrong number of bodies");
    require(settings.version >= 12080 || (task.body_count == 1 && task.kind != Task::Switch),
            InvalidValue, "ELSE and SWITCH need 12.8");
    add_node(handle, deps, count, task);
    condition->used = true;
    Node& node = *graph->nodes.back();
    while (node.bodies.size() < task.body_count)
        node.lent.push_back(node.bodies.emplace_back(new_graph(graph.get()))->handle);
    return node;
}

Address add_child(const void* handle, const void* deps, size_t count, const void* child_handle) {
    auto graph = find<Graph>(handle), child = find<Graph>(child_handle);
    require(graph != child, InvalidValue, "a graph cannot be its own child");
    require_copyable(*child, "a graph with conditional or memory nodes cannot be a child");
    Task task;
    task.kind = Task::Child, task.body_count = 1;
    Address node = add_node(handle, deps, count, task);
    graph->nodes.back()->bodies.push_back(copy_of(*child, graph.get()));
    return node;
}

Address child_graph(const void* handle) {
    auto node = find<Node>(handle);
    require(node->task.kind == Task::Child, InvalidValue, "not a child graph node");
    return node->bodies[0]->handle;
}

Address clone_graph(const void* handle) {
    auto graph = find<Graph>(handle);
    require_copyable(*graph, "a graph with conditional or memory nodes cannot be cloned");
    return copy_of(*graph, nullptr)->handle;
}

void check_bodies(const Graph& graph) {
    require(!graph.parent, InvalidValue, "a body cannot be instantiated by itself");
    if (auto exec = graph.exec.lock(); exec && exec->handle)
        require_copyable(graph, "conditional and memory nodes allow one executable at most");
    check_graph(graph, nullptr);
}

}  // namespace standin
