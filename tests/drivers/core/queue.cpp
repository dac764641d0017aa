// Streams and events. Work runs late: when someone waits for it or asks after it, and then only
// what that needs, so that a missing wait shows. Left alone, it starts after a pause.
#include <signal.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <thread>

#include "core.h"

namespace standin {

namespace {

using Clock = std::chrono::steady_clock;

constexpr auto start_delay = std::chrono::milliseconds(20);
constexpr auto query_wait = std::chrono::microseconds(500);
constexpr size_t most_operations = 1024, most_changes = 1 << 16;

auto& busy_streams = *new vector<shared_ptr<Stream>>;
auto& work_arrived = *new std::condition_variable;
auto& work_finished = *new std::condition_variable;
std::atomic<pthread_t> worker_id;
bool worker_started = false;

void sleep_on(std::condition_variable& condition, Clock::duration longest) {
    std::unique_lock lock(big_lock, std::adopt_lock);
    condition.wait_for(lock, longest);
    lock.release();
}

void want(const Mark& mark) {
    if (mark.reached() || mark.stream->wanted >= mark.position) return;
    mark.stream->wanted = mark.position;
    work_arrived.notify_one();
}

void await(const Mark& mark) {
    want(mark);
    while (!mark.reached()) sleep_on(work_finished, std::chrono::hours(1));
}

double now_in_milliseconds() {
    return std::chrono::duration<double, std::milli>(Clock::now().time_since_epoch()).count();
}

shared_ptr<Stream> runnable_stream() {
    for (bool again = true; again;) {
        again = false;
        size_t count = busy_streams.size(), first = count > 1 ? random_below(count) : 0;
        for (size_t i = 0; i < count; i++) {
            auto& stream = busy_streams[(first + i) % count];
            if (stream->wanted <= stream->finished) continue;
            bool blocked = false;
            for (const Mark& mark : stream->queue.front().waits) {
                if (mark.reached()) continue;
                blocked = true, again |= mark.stream->wanted < mark.position;
                want(mark);
            }
            if (!blocked) return stream;
        }
    }
    return nullptr;
}

void run_next(const shared_ptr<Stream>& stream) {
    Operation& operation = stream->queue.front();
    Conditions none;
    run_task(operation.task, *stream->context, none);
    if (operation.plan) run_plan(*operation.plan, operation.changes, *stream->context);
    if (operation.stamp) *operation.stamp = now_in_milliseconds();
    stream->backlog -= operation.changes.size();
    stream->queue.pop_front();
    stream->finished++;
    if (stream->queue.empty())
        busy_streams.erase(std::find(busy_streams.begin(), busy_streams.end(), stream));
    work_finished.notify_all();
}

void work() {
    sigset_t signals;
    sigfillset(&signals);
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&signals, number);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    worker_id = pthread_self();
    big_lock.lock();
    for (;;) {
        catch_faults();
        while (auto stream = runnable_stream()) run_next(stream);
        if (busy_streams.empty()) {
            sleep_on(work_arrived, std::chrono::hours(1));
            continue;
        }
        auto due = Clock::now() + start_delay;
        sleep_on(work_arrived, start_delay);
        if (Clock::now() >= due && !settings.held)
            for (auto& stream : busy_streams) stream->wanted = stream->submitted;
    }
}

// The legacy default stream and its context's blocking streams wait for each other.
void add_implicit_waits(Stream& stream, Operation& operation) {
    Stream* legacy = stream.context->legacy.get();
    for (auto& other : busy_streams) {
        if (other->context != stream.context) continue;
        if (&stream == legacy ? other->blocking : stream.blocking && other.get() == legacy)
            operation.waits.push_back(other->end());
    }
}

bool is_external(const Stream& stream, unsigned flags) {
    require(flags <= 1, InvalidValue, "an unknown flag");
    require(!flags || stream.capture, IllegalState, "the external flag is for captures");
    return flags;
}

}  // namespace

bool on_worker() { return pthread_self() == worker_id; }

bool Mark::reached() const { return !stream || stream->finished >= position; }

shared_ptr<Stream> new_stream(Context& context, bool blocking) {
    auto stream = std::make_shared<Stream>();
    stream->context = &context, stream->blocking = blocking;
    return stream;
}

// 0 and 1 name the legacy stream. 2 names the thread's own, for which the legacy one stands.
shared_ptr<Stream> stream_at(const void* handle) {
    if (Address(handle) <= 2) return current().legacy;
    auto stream = find<Stream>(handle);
    stream->context->healthy();
    return stream;
}

shared_ptr<Event> new_event(bool timed) {
    auto event = std::make_shared<Event>();
    event->context = &current(), event->timed = timed;
    return event;
}

shared_ptr<Event> event_at(const void* handle) {
    auto event = find<Event>(handle);
    event->context->healthy();
    return event;
}

Mark submit(Stream& stream, Operation operation) {
    require_not_capturing(stream);
    if (!worker_started) std::thread(work).detach(), worker_started = true;
    add_implicit_waits(stream, operation);
    if (busy_streams.empty()) work_arrived.notify_one();
    if (stream.queue.empty()) busy_streams.push_back(stream.shared_from_this());
    stream.backlog += operation.changes.size();
    stream.queue.push_back(std::move(operation));
    stream.submitted++;
    Mark mark = stream.end();
    // A full queue blocks its caller, as a real one does.
    if (stream.queue.size() > most_operations || stream.backlog > most_changes)
        await({mark.stream, stream.submitted - stream.queue.size() / 2});
    return mark;
}

void enqueue(const void* handle, Task task) {
    auto stream = stream_at(handle);
    require(stream->context == &current(), vendor.hip ? InvalidDevice : InvalidContext,
            "the stream belongs to another context than the current one");
    if (task.kind == Task::Kernel) {
        require(task.context == stream->context, InvalidHandle,
                "the kernel belongs to another context than the stream");
        load_twin(*task.module);
        require(task.function->twin, NotSupported, "the twin's parameters differ from the image's");
    }
    if (task.kind == Task::Fill && task.dest_kind == Region::OnDevice)
        require(stream->context->reaches(task.dest_context), InvalidValue,
                "the memory belongs to another device");
    if (stream->capture) return capture_task(*stream, std::move(task));
    if (task.kind == Task::Kernel) flush_printed();
    Mark mark = submit(*stream, {{}, std::move(task)});
    if (settings.idle) await(mark);
}

void run_now(Task task) {
    enqueue(nullptr, std::move(task));
    wait_for(current().legacy->end(), current());
}

void record(const void* event_handle, const void* stream_handle, unsigned flags) {
    auto event = event_at(event_handle);
    auto stream = stream_at(stream_handle);
    require(event->context == stream->context, InvalidHandle,
            "the event belongs to another context than the stream");
    if (is_external(*stream, flags))
        return capture_task(*stream, event_task(Task::Record, event_handle));
    event->capture = stream->capture, event->dependencies = stream->dependencies;
    if (event->capture) return;
    Operation operation;
    event->stamp = operation.stamp = std::make_shared<double>();
    event->mark = submit(*stream, std::move(operation));
}

void wait_event(const void* stream_handle, const void* event_handle, unsigned flags) {
    auto event = event_at(event_handle);
    auto stream = stream_at(stream_handle);
    if (is_external(*stream, flags))
        return capture_task(*stream, event_task(Task::Wait, event_handle));
    if (stream->capture || event->capture) return capture_wait(stream, *event);
    submit(*stream, {{event->mark}});
}

Mark stream_end(const void* handle) {
    auto stream = stream_at(handle);
    require_not_capturing(*stream);
    return stream->end();
}

Mark event_mark(const void* handle) {
    auto event = event_at(handle);
    require_not_captured(*event);
    return event->mark;
}

void query(const Mark& asked, Context& context) {
    Mark mark = asked;
    if (!mark.reached() && !settings.held) {
        // The first answer is always no. Later ones linger, to spare the caller a long spin.
        if (mark.stream->wanted >= mark.position) sleep_on(work_finished, query_wait);
        want(mark);
    }
    context.healthy();
    answer(mark.reached() ? Success : NotReady);
}

void wait_for(Mark mark, Context& context) {
    await(mark);
    flush_printed();
    context.healthy();
}

void elapsed(float* milliseconds, const void* start_handle, const void* end_handle) {
    auto start = find<Event>(start_handle), end = find<Event>(end_handle);
    require(start->timed && end->timed, InvalidHandle, "an event was made without timing");
    require(start->context == end->context, InvalidHandle, "the events are of two contexts");
    if (settings.idle) return void(*milliseconds = 0);
    require(start->stamp && end->stamp, InvalidHandle, "an event was never recorded");
    if (start == end) query(event_mark(end_handle), *end->context);
    require(start->mark.reached() && end->mark.reached(), NotReady, "an event is not finished");
    *milliseconds = *end->stamp - *start->stamp;
}

void drain(const Context* context) {
    vector<Mark> marks;
    for (auto& stream : busy_streams)
        if (!context || stream->context == context) marks.push_back(stream->end());
    for (const Mark& mark : marks) want(mark);
    for (const Mark& mark : marks) await(mark);
    flush_printed();
}

}  // namespace standin
