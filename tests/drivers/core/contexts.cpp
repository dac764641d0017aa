// Devices, their contexts, and each thread's current one. HIP has only primary contexts.
#include <algorithm>

#include "core.h"

namespace standin {

bool initialized = false;

namespace {

auto& devices = *new vector<Device>;
auto& contexts = *new vector<shared_ptr<Context>>;

}  // namespace

unsigned Device::max_shared() const {
    if (vendor.hip || sm < 80) return 64 << 10;
    return (sm == 80 ? 163 : sm == 90 || sm == 100 ? 227 : 99) << 10;
}

unsigned Device::max_params() const { return sm >= 70 && settings.version >= 12010 ? 32764 : 4096; }

unsigned Device::warp() const { return arch.compare(0, 4, "gfx9") ? 32 : 64; }

void initialize() {
    require(settings.devices > 0, NoDevice, "STANDIN_DEVICES is 0");
    string list = environment("STANDIN_ARCH", vendor.arch);
    for (int index = 0; index < settings.devices; index++) {
        size_t comma = list.find(',');
        string arch = list.substr(0, comma);
        devices.push_back({index, arch, vendor.hip ? 0 : atoi(arch.c_str() + 3)});
        if (comma != string::npos) list.erase(0, comma + 1);
    }
    initialized = true;
}

Device& device_at(int index) {
    require(index >= 0 && size_t(index) < devices.size(), InvalidDevice, "no such device");
    return devices[index];
}

Context& new_context(Device& device) {
    auto context = contexts.emplace_back(std::make_shared<Context>());
    context->device = &device;
    context->retains = vendor.hip;
    context->legacy = new_stream(*context, false);
    give_handle(Context::name, context);
    return *context;
}

Context& primary_context(int index) {
    Device& device = device_at(index);
    if (!device.primary) device.primary = &new_context(device);
    return *device.primary;
}

Context* known_primary(int index) {
    return initialized && size_t(index) < devices.size() ? devices[index].primary : nullptr;
}

vector<Context*>& context_stack() {
    // A pointer, since finalisers call the driver after a thread's destructors have run.
    thread_local vector<Context*>* stack = nullptr;
    static pthread_key_t key = [] {
        pthread_key_t made;
        pthread_key_create(&made, [](void*) { delete stack, stack = nullptr; });
        return made;
    }();
    if (!stack) pthread_setspecific(key, stack = new vector<Context*>);
    return *stack;
}

Context& Context::healthy() {
    require(retains > 0, ContextDestroyed, "the context is destroyed, or not retained");
    require(!fault, fault, "an earlier fault has ended this context");
    return *this;
}

bool Context::reaches(const Context* other) const {
    return other == this || std::count(peers.begin(), peers.end(), other);
}

Context& current() {
    auto& stack = context_stack();
    if (stack.empty() && vendor.hip) stack.push_back(&primary_context(0));
    require(!stack.empty(), InvalidContext, "this thread has no current context");
    return stack.back()->healthy();
}

bool can_access_peer(int index, int peer) {
    return &device_at(index) != &device_at(peer) && settings.peers;
}

void set_peer_access(Context& peer, bool enabled) {
    Context& context = current();
    require(can_access_peer(context.device->index, peer.device->index),
            vendor.hip ? InvalidDevice : PeerAccessUnsupported, "these devices are not peers");
    auto& peers = context.peers;
    auto found = std::find(peers.begin(), peers.end(), &peer);
    if (enabled) {
        require(found == peers.end(), PeerAccessAlreadyEnabled, "peer access is already enabled");
        peers.push_back(&peer);
    } else {
        require(found != peers.end(), PeerAccessNotEnabled, "peer access is not enabled");
        peers.erase(found);
    }
}

EXPORT void standin_recover() {
    std::lock_guard guard(big_lock);
    drain(nullptr);
    for (auto& context : contexts) context->fault = 0;
}

}  // namespace standin
