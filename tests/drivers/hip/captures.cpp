// HIP: stream capture.
#include "api.h"

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    CALL(begin_capture(stream, mode));
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* out) {
    CALL(require(out, InvalidValue, "null result pointer"); *out = nullptr;
         *out = hipGraph_t(end_capture(stream)));
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
    *mode = hipStreamCaptureMode(exchange_capture_mode(*mode));
    return hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
    CALL(*status = hipStreamCaptureStatus(capture_info(stream)));
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                   unsigned long long* id) {
    return hipStreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
}

hipError_t hipStreamGetCaptureInfo_v2(hipStream_t stream, hipStreamCaptureStatus* status,
                                      unsigned long long* id, hipGraph_t* graph,
                                      const hipGraphNode_t** deps, size_t* count) {
    CALL(require(status, InvalidValue, "null result pointer");
         *status = hipStreamCaptureStatus(capture_info(stream, id, graph, deps, count)));
}

hipError_t hipStreamUpdateCaptureDependencies(hipStream_t stream, hipGraphNode_t* deps,
                                              size_t count, unsigned flags) {
    CALL(update_dependencies(stream, deps, count, flags));
}
