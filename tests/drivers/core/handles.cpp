// Handles and the counts of what is alive.
#include <unordered_map>

#include "core.h"

namespace standin {

namespace {

auto& objects = *new std::unordered_map<Address, shared_ptr<Object>>;
auto& tallies = *new vector<std::pair<const char*, long>>;
Address last_handle = 0x5a0000000000;

}  // namespace

void tally(const char* kind, long change) {
    for (auto& [name, count] : tallies)
        if (!strcmp(name, kind)) return void(count += change);
    tallies.emplace_back(kind, change);
}

Address give_handle(const char* kind, shared_ptr<Object> object) {
    object->kind = kind;
    object->handle = last_handle += 16;
    objects[last_handle] = std::move(object);
    tally(kind, 1);
    return last_handle;
}

void retire(Object& object) {
    Address handle = object.handle;
    tally(object.kind, -1);
    object.handle = 0;
    objects.erase(handle);
}

bool is_live(const char* kind, const void* handle) {
    auto found = objects.find(Address(handle));
    return found != objects.end() && found->second->kind == kind;
}

const shared_ptr<Object>& find_object(const char* kind, const void* handle) {
    auto found = objects.find(Address(handle));
    if (found != objects.end() && found->second->kind == kind) return found->second;
    if (kind == Context::name) refuse(InvalidContext, "not a live context");
    if (kind == Graph::name || kind == Node::name || kind == Exec::name)
        refuse(InvalidValue, "not a live graph, node or executable");
    if (kind == Condition::name) refuse(InvalidValue, "not a live conditional handle");
    if (kind == Stream::name && vendor.hip) {
        if (settings.version >= 70000000) violation("an invalid stream handle crashes HIP 7");
        refuse(ContextDestroyed, "not a stream of this runtime");
    }
    refuse(InvalidHandle, "not a live handle of that kind");
}

EXPORT const char* standin_handles() {
    thread_local string text;
    std::lock_guard guard(big_lock);
    text.clear();
    for (auto& [name, count] : tallies) text += string(name) + " " + std::to_string(count) + "\n";
    return text.c_str();
}

}  // namespace standin
