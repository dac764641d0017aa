// Graphs and their nodes, before instantiation.
#include <algorithm>

#include "core.h"

namespace standin {

namespace {

void retire_graph(Graph& graph) {
    for (auto& node : graph.nodes) {
        for (auto& body : node->bodies) retire_graph(*body);
        retire(*node);
    }
    for (auto& condition : graph.conditions) retire(*condition);
    graph.user_objects.clear();
    retire(graph);
}

}  // namespace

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

bool is_capturing(const Graph& graph) {
    for (auto& node : graph.nodes)
        for (auto& body : node->bodies)
            if (is_capturing(*body)) return true;
    return graph.capturing;
}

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
        case Task::Wait: return 6;
        case Task::Record: return 7;
        case Task::Alloc: return 10;
        case Task::Free: return 11;
        default: return 13;
    }
}

Address add_node(const void* handle, const void* deps, size_t count, Task task) {
    auto graph = find<Graph>(handle);
    auto node = std::make_shared<Node>();
    check_node(task);
    require(!task.lease || !graph->parent, NotSupported,
            "a body or a child cannot allocate or free");
    if (task.kind == Task::Free)
        for (auto& other : graph->nodes)
            require(other->task.kind != Task::Free || other->task.lease != task.lease, InvalidValue,
                    "the graph frees this memory already");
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

}  // namespace standin
