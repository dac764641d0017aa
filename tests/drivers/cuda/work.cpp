// CUDA: streams and events.
#include "api.h"

CUresult cuStreamCreate(CUstream* out, unsigned flags) {
    CALL(publish(out, new_stream(current(), !(flags & CU_STREAM_NON_BLOCKING))));
}

CUresult cuStreamCreateWithPriority(CUstream* out, unsigned flags, int) {
    CALL(publish(out, new_stream(current(), !(flags & CU_STREAM_NON_BLOCKING))));
}

CUresult cuStreamDestroy(CUstream stream) { CALL(retire(*find<Stream>(stream))); }
CUresult cuStreamQuery(CUstream handle) {
    WORK(query(stream_end(handle), *stream_at(handle)->context));
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    WORK(wait_event(stream, event, flags));
}

CUresult cuStreamSynchronize(CUstream handle) {
    WORK(wait_for(stream_end(handle), *stream_at(handle)->context));
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* out) {
    CALL(*out = CUcontext(stream_at(stream)->context->handle));
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
    CALL(*flags = stream_at(stream)->blocking || Address(stream) <= 2 ? 0 : CU_STREAM_NON_BLOCKING);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    CALL(enqueue(stream, host_task(function, data)));
}

CUresult cuEventCreate(CUevent* out, unsigned flags) {
    CALL(publish(out, new_event(!(flags & CU_EVENT_DISABLE_TIMING))));
}

CUresult cuEventDestroy(CUevent event) { CALL(retire(*event_at(event))); }
CUresult cuEventRecord(CUevent event, CUstream stream) { WORK(record(event, stream)); }
CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    WORK(record(event, stream, flags));
}

CUresult cuEventQuery(CUevent handle) {
    WORK(query(event_mark(handle), *event_at(handle)->context));
}

CUresult cuEventSynchronize(CUevent handle) {
    WORK(wait_for(event_mark(handle), *event_at(handle)->context));
}

#undef cuEventElapsedTime
EXPORT Result cuEventElapsedTime(float* out, CUevent start, CUevent end) {
    CALL(elapsed(out, start, end));
}
EXPORT Result cuEventElapsedTime_v2(float* out, CUevent start, CUevent end) {
    CALL(elapsed(out, start, end));
}
