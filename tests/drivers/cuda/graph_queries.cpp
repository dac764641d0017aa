// CUDA: what a graph holds.
#include "api.h"

namespace {

Node& node_of_kind(CUgraphNode handle, Task::Kind kind) {
    Node& node = *find<Node>(handle);
    require(node.task.kind == kind, InvalidValue, "the node is of another kind");
    return node;
}

// Lists the nodes that a node follows, or with `after` those that follow it.
void list_neighbours(CUgraphNode handle, bool after, CUgraphNode* nodes, CUgraphEdgeData* edges,
                     size_t* count) {
    auto node = find<Node>(handle);
    size_t found = 0;
    for (auto& other : find<Graph>(node->graph)->nodes) {
        auto& deps = (after ? other : node)->deps;
        if (!std::count(deps.begin(), deps.end(), (after ? node : other)->index)) continue;
        if (nodes && found == *count) break;
        if (nodes) nodes[found] = CUgraphNode(other->handle);
        if (edges) edges[found] = {};
        found++;
    }
    *count = found;
}

}  // namespace

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* out) {
    CALL(*out = CUgraph(child_graph(node)));
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* out) {
    CALL(*out = CUgraphNodeType(node_type(node)));
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
    CALL(list_nodes(graph, nodes, count));
}

// A header declares only one of these two.
#undef cuGraphGetEdges
EXPORT Result cuGraphGetEdges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count) {
    CALL(list_edges(graph, from, to, count));
}

EXPORT Result cuGraphGetEdges_v2(CUgraph graph, CUgraphNode* from, CUgraphNode* to,
                                 CUgraphEdgeData* data, size_t* count) {
    CALL(list_edges(graph, from, to, count); if (data) memset(data, 0, *count * sizeof *data));
}

CUresult cuGraphNodeFindInClone(CUgraphNode* out, CUgraphNode original, CUgraph clone) {
    CALL({
        for (auto& node : find<Graph>(clone)->nodes)
            if (node->original == find<Node>(original)->handle)
                return void(*out = CUgraphNode(node->handle));
        refuse(InvalidValue, "the graph has no clone of this node");
    });
}

EXPORT Result cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode* nodes,
                                            CUgraphEdgeData* edges, size_t* count) {
    CALL(list_neighbours(node, false, nodes, edges, count));
}

EXPORT Result cuGraphNodeGetDependentNodes_v2(CUgraphNode node, CUgraphNode* nodes,
                                              CUgraphEdgeData* edges, size_t* count) {
    CALL(list_neighbours(node, true, nodes, edges, count));
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode handle, CUDA_KERNEL_NODE_PARAMS* p) {
    CALL({
        Node& node = node_of_kind(handle, Task::Kernel);
        const Task& task = node.task;
        node.lent.resize(task.function->offsets.size());
        for (size_t i = 0; i < node.lent.size(); i++)
            node.lent[i] = Address(task.args.data()) + task.function->offsets[i];
        *p = {};
        p->func = CUfunction(task.function->handle), p->kern = CUkernel(task.function->kernel);
        p->gridDimX = task.grid.x, p->gridDimY = task.grid.y, p->gridDimZ = task.grid.z;
        p->blockDimX = task.block.x, p->blockDimY = task.block.y, p->blockDimZ = task.block.z;
        p->sharedMemBytes = task.shared, p->ctx = CUcontext(task.context->handle);
        p->kernelParams = reinterpret_cast<void**>(node.lent.data());
    });
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* p) {
    CALL(const Task& task = node_of_kind(node, Task::Fill).task;
         *p = {task.dest, 0, task.value, task.width, task.count, 1});
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* p) {
    CALL({
        const Task& task = node_of_kind(node, Task::Copy).task;
        *p = {};
        p->dstMemoryType = p->srcMemoryType = CU_MEMORYTYPE_UNIFIED;
        p->dstDevice = task.dest, p->srcDevice = task.src;
        p->WidthInBytes = task.count, p->Height = p->Depth = 1;
    });
}
