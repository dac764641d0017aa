// The way into every driver function: settings, counts, refusals and injected errors.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "core.h"

namespace standin {

Settings settings;
std::mutex big_lock;
bool forked = false;

namespace {

struct Refusal {
    int status;
    const char* reason;
};

// Never destroyed: finalisers and the worker may outlive static destructors.
auto& calls = *new std::map<string, Call>;
auto& violations = *new string;
auto& last_refusal = *new string;
std::mutex calls_lock, violations_lock;
thread_local int answered;
std::atomic<int> injected;
uint64_t order_state, failure_state;

const struct {
    const char* name;
    const char* variable;
    std::atomic<long>& value;
    long fallback;
} setting_table[] = {
    {"version", "STANDIN_VERSION", settings.version, vendor.version},
    {"devices", "STANDIN_DEVICES", settings.devices, 2},
    {"memory", "STANDIN_MEMORY", settings.memory, 4L << 30},
    {"peers", "STANDIN_PEERS", settings.peers, 1},
    {"mps", "STANDIN_MPS", settings.mps, 0},
    {"seed", "STANDIN_SEED", settings.seed, 0},
    {"verbose", "STANDIN_VERBOSE", settings.verbose, 0},
    {"idle", "STANDIN_IDLE", settings.idle, 0},
    {"held", "STANDIN_HELD", settings.held, 0},
    {"copy_resize", "STANDIN_COPY_RESIZE", settings.copy_resize, 1},
    {"fill_resize", "STANDIN_FILL_RESIZE", settings.fill_resize, vendor.hip},
};

const bool configured = [] {
    for (auto& setting : setting_table) {
        const char* text = getenv(setting.variable);
        setting.value = text && *text ? atol(text) : setting.fallback;
    }
    order_state = failure_state = settings.seed;
    return !pthread_atfork(nullptr, nullptr, [] { forked = initialized; });
}();

uint64_t splitmix(uint64_t& state) {
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

void inject(Call& call) {
    if (call.rate > 0) {
        if (splitmix(failure_state) * 0x1p-64 >= call.rate) return;
    } else {
        if (call.skip-- > 0) return;
        call.armed = --call.times != 0;
    }
    injected++;
    if (call.sticky)
        (context_stack().empty() ? primary_context(0) : *context_stack().back()).fault =
            call.status;
    refuse(call.status, "injected error");
}

bool is_unsafe_in_capture(const string& name) {
    if (name.find("Async") != string::npos) return false;  // These depend on their stream.
    for (auto part : {"Alloc", "Malloc", "Free", "Query", "Synchronize", "Unload", "ExecDestroy"})
        if (name.find(part) != string::npos) return true;
    return false;
}

const char* reply(const string& text) {
    thread_local string kept;
    return (kept = text).c_str();
}

}  // namespace

string environment(const char* name, const char* fallback) {
    const char* text = getenv(name);
    return text && *text ? text : fallback;
}

uint64_t random_below(uint64_t limit) { return splitmix(order_state) % limit; }

const char* words_for(int status) {
    switch (status) {
        case Success: return "no error";
        case InvalidValue: return "invalid argument";
        case OutOfMemory: return "out of memory";
        case NoDevice: return "no device is detected";
        case InvalidImage: return "the device image is invalid";
        case NoBinaryForGpu: return "no image is available for this device";
        case IllegalAddress: return "an illegal memory access was encountered";
        case MisalignedAddress: return "misaligned address";
        case LaunchFailed: return "unspecified launch failure";
        default: return nullptr;
    }
}

void refuse(int status, const char* reason) { throw Refusal{status, reason}; }

void answer(int status) { answered = status; }

void violation(const string& what) {
    std::lock_guard guard(violations_lock);
    if (violations.size() > 1 << 16) return;
    violations += what + "\n";
    fprintf(stderr, "stand-in driver: %s\n", what.c_str());
}

Call& call_named(const char* symbol) {
    string name(symbol, strcspn(symbol, "_"));
    std::lock_guard guard(calls_lock);
    Call& call = calls[name];
    if (call.name.empty()) {
        call.name = name, call.needs_context = vendor.needs_context(name);
        call.unsafe_in_capture = is_unsafe_in_capture(name);
    }
    return call;
}

int enter(Call& call, void (*body)(void*), void* closure) {
    call.count.fetch_add(1, std::memory_order_relaxed);
    if (forked) return NotInitialized;
    std::lock_guard guard(big_lock);
    try {
        require(!on_worker(), NotSupported, "a host function may not call the driver");
        if (call.armed) inject(call);
        if (!initialized && call.name.find("Version") == string::npos) {
            require(vendor.hip || call.name == "cuInit", NotInitialized, "cuInit comes first");
            initialize();
        }
        if (call.needs_context) current();
        if (call.unsafe_in_capture) check_unsafe(call.name);
        answered = Success;
        body(closure);
        return answered;
    } catch (const Refusal& refusal) {
        last_refusal = call.name + ": " + refusal.reason;
        if (settings.verbose) fprintf(stderr, "stand-in driver: %s\n", last_refusal.c_str());
        return refusal.status;
    } catch (const std::bad_alloc&) {
        return OutOfMemory;
    }
}

void Exclusive::claim(const void* object) {
    static std::atomic<const void*> slots[61];
    auto& slot = slots[Address(object) % 61];
    const void* holder = nullptr;
    if (slot.compare_exchange_strong(holder, object))
        slot_ = &slot;
    else if (holder == object)
        violation("two threads worked on graphs at once, where the driver has no lock");
}

// Stores a new value and returns the old one; -1 for an unknown name.
EXPORT long standin_setting(const char* name, long value) {
    std::lock_guard guard(big_lock);
    for (auto& setting : setting_table) {
        if (strcmp(setting.name, name)) continue;
        if (&setting.value == &settings.idle) drain(nullptr);
        if (&setting.value == &settings.seed) order_state = failure_state = value;
        return setting.value.exchange(value);
    }
    return -1;
}

EXPORT void standin_inject(const char* name, int status, long nth, long times, double rate,
                           int sticky) {
    Call& call = call_named(name);
    std::lock_guard guard(big_lock);
    call.status = status, call.skip = nth - 1, call.times = times;
    call.rate = rate, call.sticky = sticky;
    call.armed = status != Success;
}

EXPORT int standin_injected() { return injected; }

EXPORT const char* standin_calls() {
    std::lock_guard guard(calls_lock);
    string text;
    for (auto& [name, call] : calls) text += name + " " + std::to_string(call.count) + "\n";
    return reply(text);
}

EXPORT const char* standin_last_refusal() {
    std::lock_guard guard(big_lock);
    return reply(last_refusal);
}

EXPORT const char* standin_take_violations() {
    std::lock_guard guard(violations_lock);
    const char* text = reply(violations);
    violations.clear();
    return text;
}

}  // namespace standin
