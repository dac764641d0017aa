// HIP: graphs and executables. Nodes are checked against the calling thread's device.
#include "api.h"

namespace {

// Before HIP 7.14, threads that build at the same time lose nodes, even in different graphs.
const char any_graph = 0;

Launch launch_of(const hipKernelNodeParams* p) {
    require(p, InvalidValue, "null parameters");
    return {p->func,
            {p->gridDim.x, p->gridDim.y, p->gridDim.z},
            {p->blockDim.x, p->blockDim.y, p->blockDim.z},
            p->sharedMemBytes,
            p->kernelParams,
            p->extra};
}

Task fill_of(const hipMemsetParams* p) {
    require(p && p->height == 1, InvalidValue, "a linear memset has height 1");
    Task task = fill_task(Address(p->dst), p->value, p->elementSize, p->width);
    task.context = &current();
    return task;
}

}  // namespace

hipError_t hipGraphCreate(hipGraph_t* out, unsigned flags) {
    CALL(require(!flags, InvalidValue, "flags must be 0"); publish(out, std::make_shared<Graph>()));
}

hipError_t hipGraphDestroy(hipGraph_t graph) { CALL(destroy_graph(graph)); }

hipError_t hipGraphAddKernelNode(hipGraphNode_t* out, hipGraph_t graph, const hipGraphNode_t* deps,
                                 size_t count, const hipKernelNodeParams* params) {
    Exclusive exclusive(&any_graph);
    CALL(*out = hipGraphNode_t(add_node(graph, deps, count, kernel_task(launch_of(params)))));
}

hipError_t hipGraphAddMemcpyNode1D(hipGraphNode_t* out, hipGraph_t graph,
                                   const hipGraphNode_t* deps, size_t count, void* dest,
                                   const void* src, size_t size, hipMemcpyKind kind) {
    Exclusive exclusive(&any_graph);
    CALL(*out = hipGraphNode_t(add_node(graph, deps, count, copy_of(dest, src, size, kind))));
}

hipError_t hipGraphAddMemsetNode(hipGraphNode_t* out, hipGraph_t graph, const hipGraphNode_t* deps,
                                 size_t count, const hipMemsetParams* params) {
    Exclusive exclusive(&any_graph);
    CALL(*out = hipGraphNode_t(add_node(graph, deps, count, fill_of(params))));
}

hipError_t hipGraphAddEmptyNode(hipGraphNode_t* out, hipGraph_t graph, const hipGraphNode_t* deps,
                                size_t count) {
    Exclusive exclusive(&any_graph);
    CALL(*out = hipGraphNode_t(add_node(graph, deps, count, {})));
}

hipError_t hipGraphAddChildGraphNode(hipGraphNode_t* out, hipGraph_t graph,
                                     const hipGraphNode_t* deps, size_t count, hipGraph_t child) {
    Exclusive exclusive(&any_graph);
    CALL(*out = hipGraphNode_t(add_child(graph, deps, count, child)));
}

hipError_t hipGraphChildGraphNodeGetGraph(hipGraphNode_t node, hipGraph_t* out) {
    CALL(*out = hipGraph_t(child_graph(node)));
}

hipError_t hipGraphClone(hipGraph_t* out, hipGraph_t graph) {
    Exclusive exclusive(&any_graph);
    CALL(*out = hipGraph_t(clone_graph(graph)));
}

hipError_t hipGraphNodeGetType(hipGraphNode_t node, hipGraphNodeType* out) {
    CALL(*out = hipGraphNodeType(node_type(node)));
}

hipError_t hipGraphGetNodes(hipGraph_t graph, hipGraphNode_t* nodes, size_t* count) {
    CALL(list_nodes(graph, nodes, count));
}

hipError_t hipGraphGetEdges(hipGraph_t graph, hipGraphNode_t* from, hipGraphNode_t* to,
                            size_t* count) {
    CALL(list_edges(graph, from, to, count));
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* out, hipGraph_t graph,
                                        unsigned long long flags) {
    Exclusive exclusive(&any_graph);
    CALL(publish(out, instantiate(graph, flags)));
}

hipError_t hipGraphExecDestroy(hipGraphExec_t exec) {
    Exclusive exclusive(exec);
    CALL(destroy_exec(exec));
}

EXPORT hipError_t hipGraphUpload(hipGraphExec_t exec, hipStream_t stream) {
    CALL(find<Exec>(exec); stream_at(stream));
}

hipError_t hipGraphLaunch(hipGraphExec_t exec, hipStream_t stream) {
    Exclusive exclusive(exec);
    WORK(launch_graph(exec, stream));
}

hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t exec, hipGraphNode_t node,
                                           const hipKernelNodeParams* params) {
    Exclusive exclusive(exec);
    WORK(update_kernel(exec, node, launch_of(params)));
}

hipError_t hipGraphExecMemcpyNodeSetParams1D(hipGraphExec_t exec, hipGraphNode_t node, void* dest,
                                             const void* src, size_t size, hipMemcpyKind kind) {
    Exclusive exclusive(exec);
    WORK(update_node(exec, node, copy_of(dest, src, size, kind)));
}

hipError_t hipGraphExecMemsetNodeSetParams(hipGraphExec_t exec, hipGraphNode_t node,
                                           const hipMemsetParams* params) {
    Exclusive exclusive(exec);
    WORK(update_node(exec, node, fill_of(params)));
}

EXPORT hipError_t hipGraphNodeSetEnabled(hipGraphExec_t exec, hipGraphNode_t node,
                                         unsigned enabled) {
    Exclusive exclusive(exec);
    WORK(enable_node(exec, node, enabled));
}
