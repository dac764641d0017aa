// Stream-ordered memory. Its address is known at once, but any access faults until its allocation
// has run, and again after its free has.
#include "core.h"

namespace standin {

namespace {

auto& leases = *new std::map<Address, std::weak_ptr<Lease>>;

shared_ptr<Lease> new_lease(Address address, bool in_graph) {
    shared_ptr<Lease> lease(new Lease{address, in_graph});
    leases[address] = lease;
    return lease;
}

shared_ptr<Lease> lease_at(Address address) {
    auto found = leases.find(address);
    return found == leases.end() ? nullptr : found->second.lock();
}

void enqueue_lease(const void* stream, Task::Kind kind, const shared_ptr<Lease>& lease) {
    Task task;
    task.kind = kind, task.lease = lease;
    enqueue(stream, std::move(task));
}

// Outside a capture these calls are unsafe, as a plain allocation is.
bool is_captured(const void* handle) {
    auto stream = stream_at(handle);
    if (stream->capture) return true;
    check_unsafe("");
    require_not_capturing(*stream);
    return false;
}

}  // namespace

Lease::~Lease() {
    leases.erase(address);
    set_accessible(address, true);
    discard(address);
}

Address allocate_async(size_t size, const void* stream) {
    bool captured = is_captured(stream);
    if (!size) return 0;
    auto lease = new_lease(allocate(Region::OnDevice, size), captured);
    set_accessible(lease->address, false);
    enqueue_lease(stream, Task::Alloc, lease);
    if (!captured) lease->held = lease;
    return lease->address;
}

void free_async(Address address, const void* stream) {
    bool captured = is_captured(stream);
    if (!address) return;
    auto lease = lease_at(address);
    if (captured) {
        require(lease && lease->in_graph, InvalidValue, "a capture frees only a graph's memory");
        return enqueue_lease(stream, Task::Free, lease);
    }
    if (!lease) {
        Region region = region_of(address, 1);
        require(region.owned && region.start == address && region.kind == Region::OnDevice,
                InvalidValue, "not the start of a live allocation of that kind");
        lease = new_lease(address, false), lease->held = lease;
    }
    require(lease->held != nullptr, InvalidValue, "the memory is not allocated");
    enqueue_lease(stream, Task::Free, lease);
    lease->held = nullptr;
}

bool free_lease(Address address) {
    auto lease = lease_at(address);
    if (!lease) return false;
    require(lease->held != nullptr, InvalidValue, "the memory is not allocated");
    set_accessible(address, false);
    lease->held = nullptr;
    return true;
}

void launch_leases(const vector<Task>& tasks, bool auto_free) {
    std::map<Lease*, bool> held;
    for (const Task& task : tasks) {
        if (!task.lease) continue;
        bool allocates = task.kind == Task::Alloc;
        bool& is_held = held.emplace(task.lease.get(), task.lease->held != nullptr).first->second;
        require(!allocates || !is_held || auto_free, InvalidValue,
                "an allocation of the last launch was not freed");
        require(allocates || is_held, InvalidValue, "the graph frees memory that is not allocated");
        is_held = allocates;
    }
    for (auto [lease, is_held] : held) lease->held = is_held ? lease_at(lease->address) : nullptr;
}

}  // namespace standin
