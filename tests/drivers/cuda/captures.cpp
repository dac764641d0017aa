// CUDA: stream capture.
#include "api.h"

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    CALL(begin_capture(stream, mode));
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* deps,
                                     const CUgraphEdgeData* edges, size_t count,
                                     CUstreamCaptureMode mode) {
    CALL(find<Graph>(graph); require_plain(edges, count);
         begin_capture(stream, mode, graph, deps, count));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* out) {
    CUgraph graph = nullptr;
    if (!out) out = &graph;
    CALL(*out = nullptr; *out = CUgraph(end_capture(stream)));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    *mode = CUstreamCaptureMode(exchange_capture_mode(*mode));
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    CALL(*status = CUstreamCaptureStatus(capture_info(stream)));
}

// The ABIs of 10.1, 11.3 and 12.3. A header declares only some of them.
#undef cuStreamGetCaptureInfo
EXPORT Result cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status,
                                        cuuint64_t* id, CUgraph* graph, const CUgraphNode** deps,
                                        const CUgraphEdgeData** edges, size_t* count) {
    CALL({
        require(status && (deps || !edges), InvalidValue, "null result pointer");
        *status = CUstreamCaptureStatus(capture_info(stream, id, graph, deps, count));
        static const CUgraphEdgeData* plain = new CUgraphEdgeData[1 << 16]();
        if (edges) *edges = plain;
    });
}

EXPORT Result cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                        cuuint64_t* id, CUgraph* graph, const CUgraphNode** deps,
                                        size_t* count) {
    return cuStreamGetCaptureInfo_v3(stream, status, id, graph, deps, nullptr, count);
}

EXPORT Result cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status,
                                     cuuint64_t* id) {
    return cuStreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
}

// The ABIs of 11.3 and 12.3.
#undef cuStreamUpdateCaptureDependencies
EXPORT Result cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* deps, size_t count,
                                                unsigned flags) {
    CALL(update_dependencies(stream, deps, count, flags));
}

EXPORT Result cuStreamUpdateCaptureDependencies_v2(CUstream stream, CUgraphNode* deps,
                                                   const CUgraphEdgeData* edges, size_t count,
                                                   unsigned flags) {
    CALL(require_plain(edges, count); update_dependencies(stream, deps, count, flags));
}
