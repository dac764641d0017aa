// What every driver function is made of: statuses, the way in, and handles.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace standin {

using std::shared_ptr;
using std::string;
using std::vector;
using Address = uintptr_t;

// The vendors agree on these numbers, where both have the error.
enum Status {
    Success = 0,
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    InvalidConfiguration = 9,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    NoBinaryForGpu = 209,
    PeerAccessUnsupported = 217,
    UnsupportedPtxVersion = 222,
    InvalidHandle = 400,
    IllegalState = 401,
    NotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    OutOfResources = 701,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    ContextDestroyed = 709,
    MisalignedAddress = 716,
    LaunchFailed = 719,
    CooperativeLaunchTooLarge = 720,
    NotSupported = 801,
    CaptureUnsupported = 900,
    CaptureInvalidated = 901,
    CaptureMerge = 902,
    CaptureUnmatched = 903,
    CaptureUnjoined = 904,
    CaptureIsolation = 905,
    CaptureImplicit = 906,
    CapturedEvent = 907,
    CaptureWrongThread = 908,
    InvalidClusterSize = 912,
};

struct Vendor {
    bool hip;
    const char* compiler;  // The prefix of its compiler's functions.
    const char* arch;
    long version;
    bool (*needs_context)(const string& call);
};
extern const Vendor vendor;

// ---- calls.cpp: settings, counts, refusals and injected errors

struct Settings {
    std::atomic<long> version, devices, memory, peers, mps, seed, verbose;
    std::atomic<long> idle, held, copy_resize, fill_resize;
};
extern Settings settings;
extern std::mutex big_lock;
extern bool forked;

string environment(const char* name, const char* fallback = "");
uint64_t random_below(uint64_t limit);
const char* words_for(int status);

[[noreturn]] void refuse(int status, const char* reason);
inline void require(bool holds, int status, const char* reason) {
    if (!holds) refuse(status, reason);
}
// Notes misuse that a real driver would let pass.
void violation(const string& what);

struct Call {
    string name;
    bool needs_context = false, unsafe_in_capture = false;
    std::atomic<long> count{0};
    std::atomic<bool> armed{false};
    long skip = 0, times = 0;
    double rate = 0;
    int status = 0;
    bool sticky = false;
};
Call& call_named(const char* symbol);
int enter(Call& call, void (*body)(void*), void* closure);

template <class Body>
int enter(Call& call, Body body) {
    return enter(call, [](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
}

inline bool skipped(Call& call) {
    if (!settings.idle || call.armed) return false;
    call.count.fetch_add(1, std::memory_order_relaxed);
    return true;
}

// The body of a driver function: counted, locked, and ended by the first refusal.
#define CALL(...)                             \
    static Call& call = call_named(__func__); \
    return Result(enter(call, [&] { __VA_ARGS__; }))

// The same for a function that does nothing at all in idle mode.
#define WORK(...)                             \
    static Call& call = call_named(__func__); \
    return Result(skipped(call) ? 0 : enter(call, [&] { __VA_ARGS__; }))

// The same for one that, in idle mode and if `safe`, touches only its thread's state: no lock.
#define QUICK(safe, ...)                       \
    static Call& call = call_named(__func__);  \
    auto body = [&] { __VA_ARGS__; };          \
    return Result((safe) && skipped(call) ? (body(), 0) : enter(call, body))

// Sets the status of a call that has not failed, such as a query.
void answer(int status);

struct Unlocked {
    Unlocked() { big_lock.unlock(); }
    ~Unlocked() { big_lock.lock(); }
};

// Reports two threads that are inside calls on one graph object at once.
class Exclusive {
   public:
    explicit Exclusive(const void* object) {
        if (!settings.idle) claim(object);
    }
    ~Exclusive() {
        if (slot_) slot_->store(nullptr);
    }

   private:
    void claim(const void* object);
    std::atomic<const void*>* slot_ = nullptr;
};

// ---- handles.cpp: a handle is never given out twice, so a stale one is always refused

struct Object {
    const char* kind = nullptr;
    Address handle = 0;
    virtual ~Object() = default;
};

Address give_handle(const char* kind, shared_ptr<Object> object);
void retire(Object& object);
const shared_ptr<Object>& find_object(const char* kind, const void* handle);
bool is_live(const char* kind, const void* handle);
void tally(const char* kind, long change);

template <class T>
shared_ptr<T> find(const void* handle) {
    return std::static_pointer_cast<T>(find_object(T::name, handle));
}

template <class T>
shared_ptr<T> find(Address handle) {
    return find<T>(reinterpret_cast<const void*>(handle));
}

template <class T, class Handle>
void publish(Handle* out, const shared_ptr<T>& object) {
    require(out, InvalidValue, "null result pointer");
    *out = reinterpret_cast<Handle>(give_handle(T::name, object));
}

}  // namespace standin
