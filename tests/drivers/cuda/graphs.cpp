// CUDA: graphs and executables.
#include "api.h"

namespace {

Launch launch_of(const CUDA_KERNEL_NODE_PARAMS* p) {
    require(p, InvalidValue, "null parameters");
    CUfunction function = p->func;
    if (!function && p->kern) {
        Context& context = p->ctx ? *find<Context>(p->ctx) : current();
        function = CUfunction(function_in(context, p->kern).handle);
    }
    return {function,
            {p->gridDimX, p->gridDimY, p->gridDimZ},
            {p->blockDimX, p->blockDimY, p->blockDimZ},
            p->sharedMemBytes,
            p->kernelParams,
            p->extra};
}

Side side_for(CUmemorytype type) {
    if (type == CU_MEMORYTYPE_HOST) return HostSide;
    require(type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED, InvalidValue,
            "the memory type is not host, device or unified");
    return type == CU_MEMORYTYPE_DEVICE ? DeviceSide : AnySide;
}

Task in_context(Task task, CUcontext context) {
    task.context = &find<Context>(context)->healthy();
    return task;
}

Task copy_of(const CUDA_MEMCPY3D* p, CUcontext context) {
    require(p, InvalidValue, "null parameters");
    require(p->Height == 1 && p->Depth == 1, InvalidValue, "a linear copy has Height and Depth 1");
    require(!(p->srcY | p->srcZ | p->srcLOD | p->dstY | p->dstZ | p->dstLOD) && !p->reserved0 &&
                !p->reserved1,
            InvalidValue, "an unused field is not 0");
    Side to = side_for(p->dstMemoryType), from = side_for(p->srcMemoryType);
    Address dest = (to == HostSide ? Address(p->dstHost) : p->dstDevice) + p->dstXInBytes;
    Address src = (from == HostSide ? Address(p->srcHost) : p->srcDevice) + p->srcXInBytes;
    return in_context(copy_task(dest, to, src, from, p->WidthInBytes), context);
}

Task fill_of(const CUDA_MEMSET_NODE_PARAMS* p, CUcontext context) {
    require(p && p->height == 1, InvalidValue, "a linear memset has height 1");
    return in_context(fill_task(p->dst, p->value, p->elementSize, p->width), context);
}

CUgraphNode add_any(CUgraph graph, const CUgraphNode* deps, const CUgraphEdgeData* edges,
                    size_t count, CUgraphNodeParams* params) {
    require(params, InvalidValue, "null parameters");
    require(params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL, NotSupported,
            "the stand-in adds other kinds of node with their own calls only");
    require(settings.version >= 12030, InvalidValue, "conditional nodes need 12.3");
    require_plain(edges, count);
    auto& p = params->conditional;
    require(is_zero(params->reserved0, &p) && is_zero(&p + 1, params + 1), InvalidValue,
            "an unused byte is not 0");
    require(unsigned(p.type) <= 2, InvalidValue, "an unknown type of conditional node");
    Task task;
    task.kind = Task::Kind(Task::If + int(p.type));
    task.condition = p.handle, task.body_count = p.size;
    Node& node = add_conditional(graph, deps, count, in_context(task, p.ctx));
    p.phGraph_out = reinterpret_cast<CUgraph*>(node.lent.data());
    return CUgraphNode(node.handle);
}

}  // namespace

CUresult cuGraphCreate(CUgraph* out, unsigned flags) {
    CALL(require(!flags, InvalidValue, "flags must be 0"); publish(out, std::make_shared<Graph>()));
}

CUresult cuGraphDestroy(CUgraph graph) {
    Exclusive exclusive(graph);
    CALL(destroy_graph(graph));
}

CUresult cuGraphAddKernelNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* params) {
    Exclusive exclusive(graph);
    CALL(current();
         *out = CUgraphNode(add_node(graph, deps, count, kernel_task(launch_of(params)))));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                              size_t count, const CUDA_MEMCPY3D* params, CUcontext context) {
    Exclusive exclusive(graph);
    CALL(*out = CUgraphNode(add_node(graph, deps, count, copy_of(params, context))));
}

CUresult cuGraphAddMemsetNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS* params,
                              CUcontext context) {
    Exclusive exclusive(graph);
    CALL(*out = CUgraphNode(add_node(graph, deps, count, fill_of(params, context))));
}

CUresult cuGraphAddEmptyNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                             size_t count) {
    Exclusive exclusive(graph);
    CALL(*out = CUgraphNode(add_node(graph, deps, count, {})));
}

CUresult cuGraphAddHostNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps, size_t count,
                            const CUDA_HOST_NODE_PARAMS* params) {
    Exclusive exclusive(graph);
    CALL(*out = CUgraphNode(add_node(graph, deps, count, host_task(params->fn, params->userData))));
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                                   size_t count, CUevent event) {
    Exclusive exclusive(graph);
    CALL(*out = CUgraphNode(add_node(graph, deps, count, event_task(Task::Record, event))));
}

CUresult cuGraphAddEventWaitNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                                 size_t count, CUevent event) {
    Exclusive exclusive(graph);
    CALL(*out = CUgraphNode(add_node(graph, deps, count, event_task(Task::Wait, event))));
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                                  size_t count, CUgraph child) {
    Exclusive exclusive(graph);
    CALL(*out = CUgraphNode(add_child(graph, deps, count, child)));
}

CUresult cuGraphClone(CUgraph* out, CUgraph graph) {
    Exclusive exclusive(graph);
    CALL(*out = CUgraph(clone_graph(graph)));
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* out, CUgraph graph,
                                        CUcontext context, unsigned initial, unsigned flags) {
    Exclusive exclusive(graph);
    CALL(require(flags <= CU_GRAPH_COND_ASSIGN_DEFAULT, InvalidValue, "an unknown flag");
         *out = new_condition(graph, find<Context>(context)->healthy(),
                              flags ? std::optional(initial) : std::nullopt));
}

// The ABIs of 12.2, 12.3 and 13.4. A header declares only some of them.
#undef cuGraphAddNode
EXPORT Result cuGraphAddNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps, size_t count,
                             CUgraphNodeParams* params) {
    Exclusive exclusive(graph);
    CALL(*out = add_any(graph, deps, nullptr, count, params));
}

EXPORT Result cuGraphAddNode_v2(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                                const CUgraphEdgeData* edges, size_t count,
                                CUgraphNodeParams* params) {
    Exclusive exclusive(graph);
    CALL(*out = add_any(graph, deps, edges, count, params));
}

EXPORT Result cuGraphAddNode_v3(CUgraphNode* out, CUgraph graph, const CUgraphNode* deps,
                                const CUgraphEdgeData* edges, size_t count,
                                CUgraphNodeParams* params) {
    return cuGraphAddNode_v2(out, graph, deps, edges, count, params);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode handle, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue* value) {
    CALL({
        auto node = find<Node>(handle);
        require(node->task.kind == Task::Kernel, InvalidValue, "not a kernel node");
        require(id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, InvalidValue,
                "this attribute is for direct launches only");
        Task task = node->task;
        set_attribute(task.cluster, task.cooperative, id, *value);
        check_attributes(task);
        node->task = task;
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph, unsigned long long flags) {
    Exclusive exclusive(graph);
    CALL(publish(out, instantiate(graph, flags)));
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* out, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS* params) {
    Exclusive exclusive(graph);
    CALL({
        params->hErrNode_out = nullptr, params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
        publish(out, instantiate(graph, params->flags));
        params->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    });
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
    Exclusive exclusive(exec);
    CALL(destroy_exec(exec));
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream) {
    CALL(find<Exec>(exec); stream_at(stream));
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
    Exclusive exclusive(exec);
    WORK(launch_graph(exec, stream));
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* params) {
    Exclusive exclusive(exec);
    WORK(update_kernel(exec, node, launch_of(params)));
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                        const CUDA_MEMCPY3D* params, CUcontext context) {
    Exclusive exclusive(exec);
    WORK(update_node(exec, node, copy_of(params, context)));
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS* params, CUcontext context) {
    Exclusive exclusive(exec);
    WORK(update_node(exec, node, fill_of(params, context)));
}

CUresult cuGraphNodeSetEnabled(CUgraphExec exec, CUgraphNode node, unsigned enabled) {
    Exclusive exclusive(exec);
    WORK(enable_node(exec, node, enabled));
}
