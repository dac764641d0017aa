// Stream capture: work on a capturing stream goes into a graph, and does not run.
#include <algorithm>
#include <thread>
#include <utility>

#include "core.h"

namespace standin {

struct Capture {
    Stream* origin;
    int mode;
    uint64_t id;
    shared_ptr<Graph> graph;
    bool owns_graph;
    std::thread::id thread = std::this_thread::get_id();
    bool ruined = false;
    vector<shared_ptr<Stream>> streams;
    vector<Address> dropped;  // Nodes that an update took out of a stream's dependencies.
};

namespace {

constexpr int global_mode = 0, relaxed_mode = 2;

auto& captures = *new vector<shared_ptr<Capture>>;
uint64_t last_capture_id = 0;
thread_local int capture_mode = global_mode;

[[noreturn]] void ruin(Capture& capture, int status, const char* reason) {
    capture.ruined = true;
    violation(string("another library's stream capture was ruined: ") + reason);
    refuse(status, reason);
}

Capture* blocking_capture(const Stream& legacy) {
    if (&legacy != legacy.context->legacy.get()) return nullptr;
    for (auto& capture : captures)
        for (auto& stream : capture->streams)
            if (stream->blocking && stream->context == legacy.context) return capture.get();
    return nullptr;
}

// HIP 7.0 to 7.2.0 hold these two calls to the global mode, whatever the thread's own is.
bool ignores_mode(const string& call) {
    return settings.version >= 70000000 && settings.version < 70300000 &&
           (call == "hipEventQuery" || call == "hipEventSynchronize");
}

Capture& intact_capture(const Stream& stream) {
    require(stream.capture != nullptr, IllegalState, "the stream is not capturing");
    require(!stream.capture->ruined, CaptureInvalidated, "the capture was ruined");
    return *stream.capture;
}

void add_missing(vector<Address>& nodes, const vector<Address>& more) {
    for (Address node : more)
        if (!std::count(nodes.begin(), nodes.end(), node)) nodes.push_back(node);
}

// Whether the first stream follows the work of all others. As in the drivers, this excuses a
// stream that added no work, and nodes that an update dropped.
bool is_joined(const Capture& capture) {
    auto& nodes = capture.graph->nodes;
    vector<bool> followed(nodes.size());
    for (Address node : capture.origin->dependencies) followed[find<Node>(node)->index] = true;
    for (Address node : capture.dropped) followed[find<Node>(node)->index] = true;
    for (size_t index = nodes.size(); index--;)
        if (followed[index])
            for (unsigned dep : nodes[index]->deps) followed[dep] = true;
    for (auto& stream : capture.streams)
        for (Address node : stream->dependencies)
            if (!followed[find<Node>(node)->index]) return false;
    return true;
}

}  // namespace

int exchange_capture_mode(int mode) { return std::exchange(capture_mode, mode); }

void check_unsafe(const string& call) {
    if (capture_mode == relaxed_mode && !ignores_mode(call)) return;
    bool heeds_others = capture_mode == global_mode || ignores_mode(call);
    for (auto& capture : captures)
        if (capture->thread == std::this_thread::get_id()
                ? capture->mode != relaxed_mode
                : capture->mode == global_mode && heeds_others)
            ruin(*capture, CaptureUnsupported, "an unsafe call outside the relaxed mode");
}

void begin_capture(const void* handle, int mode, const void* target, const void* deps,
                   size_t count) {
    auto stream = stream_at(handle);
    require(mode >= global_mode && mode <= relaxed_mode, InvalidValue, "an unknown capture mode");
    require(stream->handle, CaptureUnsupported, "the legacy stream cannot capture");
    require(!stream->capture, IllegalState, "the stream is capturing already");
    auto graph = target ? find<Graph>(target) : new_graph();
    require(!graph->capturing, IllegalState, "the graph is being captured");
    stream->dependencies = nodes_in(*graph, deps, count);
    stream->capture =
        captures.emplace_back(new Capture{stream.get(), mode, ++last_capture_id, graph, !target});
    stream->capture->streams.push_back(stream);
    graph->capturing = true;
}

Address end_capture(const void* handle) {
    auto origin = stream_at(handle);
    auto capture = origin->capture;
    require(capture != nullptr, IllegalState, "the stream began no capture");
    if (capture->origin != origin.get())
        ruin(*capture, CaptureUnmatched, "another stream began the capture");
    if (capture->mode != relaxed_mode && capture->thread != std::this_thread::get_id())
        ruin(*capture, CaptureWrongThread, "another thread began the capture");
    captures.erase(std::find(captures.begin(), captures.end(), capture));
    bool joined = is_joined(*capture);
    for (auto& stream : capture->streams) stream->capture = nullptr, stream->dependencies.clear();
    capture->streams.clear();
    auto graph = std::move(capture->graph);
    graph->capturing = false;
    if ((capture->ruined || !joined) && capture->owns_graph)
        destroy_graph(reinterpret_cast<void*>(graph->handle));
    require(!capture->ruined, CaptureInvalidated, "the capture was ruined");
    require(joined, CaptureUnjoined, "the capture has unjoined work");
    return graph->handle;
}

int capture_info(const void* handle, void* id, void* graph, void* deps, size_t* count) {
    auto stream = stream_at(handle);
    require(!blocking_capture(*stream), CaptureImplicit, "a blocking stream is capturing");
    if (!stream->capture) return 0;
    if (stream->capture->ruined) return 2;
    if (id) *static_cast<uint64_t*>(id) = stream->capture->id;
    if (graph) *static_cast<Address*>(graph) = stream->capture->graph->handle;
    if (deps) *static_cast<const Address**>(deps) = stream->dependencies.data();
    if (count) *count = stream->dependencies.size();
    return 1;
}

void update_dependencies(const void* handle, const void* deps, size_t count, unsigned flags) {
    constexpr unsigned replace = 1;
    auto stream = stream_at(handle);
    require(flags <= replace, InvalidValue, "an unknown flag");
    Capture& capture = intact_capture(*stream);
    auto nodes = nodes_in(*capture.graph, deps, count);
    if (flags != replace) return add_missing(stream->dependencies, nodes);
    for (Address node : std::exchange(stream->dependencies, nodes))
        if (!std::count(nodes.begin(), nodes.end(), node)) capture.dropped.push_back(node);
}

void require_no_capture(const Context& context) {
    for (auto& capture : captures)
        for (auto& stream : capture->streams)
            if (stream->context == &context) require_not_capturing(*stream);
}

void require_not_capturing(Stream& stream) {
    if (stream.capture) ruin(*stream.capture, CaptureUnsupported, "the stream is capturing");
    if (Capture* capture = blocking_capture(stream))
        ruin(*capture, CaptureImplicit, "the legacy stream would wait for a capturing one");
}

void require_not_captured(Event& event) {
    if (event.capture) ruin(*event.capture, CapturedEvent, "the event is part of a capture");
}

void capture_task(Stream& stream, Task task) {
    auto graph = reinterpret_cast<void*>(intact_capture(stream).graph->handle);
    if ((task.kind == Task::Copy || task.kind == Task::Fill) && !task.count) return;
    task.context = stream.context;
    auto& deps = stream.dependencies;
    deps = {add_node(graph, deps.data(), deps.size(), std::move(task))};
}

void capture_wait(const shared_ptr<Stream>& stream, Event& event) {
    if (!stream->capture && stream->handle && !event.capture->streams.empty()) {
        stream->capture = event.capture;
        stream->capture->streams.push_back(stream);
    }
    if (stream->capture && event.capture && stream->capture != event.capture &&
        !event.capture->streams.empty()) {
        event.capture->ruined = true;
        ruin(*stream->capture, CaptureMerge, "a wait would merge two captures");
    }
    if (stream->capture != event.capture)
        ruin(*(stream->capture ? stream->capture : event.capture), CaptureIsolation,
             "a wait crosses the edge of a capture");
    intact_capture(*stream);
    add_missing(stream->dependencies, event.dependencies);
}

}  // namespace standin
