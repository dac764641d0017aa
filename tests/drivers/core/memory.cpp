// Allocations. Each lies between unmapped gaps, far from the host's own memory, and addresses
// move on instead of being used again: a stray or stale access faults.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "core.h"

namespace standin {

namespace {

constexpr Address arena_start = 0x200000000000, arena_size = Address(1) << 43;
constexpr size_t alignment = 256, gap = 5 << 19, scribbled = 1 << 20;
constexpr size_t most_gaps = 30000;  // Linux allows a process 65,530 mappings.
constexpr char garbage = char(0xcd);
const size_t page = sysconf(_SC_PAGESIZE);

auto& regions = *new std::map<Address, Region>;
Address cursor = gap;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

bool in_arena(Address address) { return address - arena_start < arena_size; }

const Region* region_around(Address address) {
    auto after = regions.upper_bound(address);
    if (after == regions.begin()) return nullptr;
    const Region& region = (--after)->second;
    return address - region.start < region.size ? &region : nullptr;
}

const char* kind_name(Region::Kind kind) {
    return kind == Region::Pinned ? "pinned" : "allocation";
}

}  // namespace

void charge(Device& device, long bytes) {
    require(bytes <= 0 || bytes <= settings.memory - device.used, OutOfMemory,
            "the device is full");
    device.used += bytes;
    tally("device_bytes", bytes);
}

Address allocate(Region::Kind kind, size_t size) {
    Context& context = current();
    require(size > 0, InvalidValue, "an allocation of zero bytes");
    require(size <= size_t(settings.memory), OutOfMemory, "more than the device has");
    size_t padded = round_up(size, alignment), span = round_up(size, page);
    if (kind == Region::OnDevice) charge(*context.device, padded);
    if (cursor + span + gap > arena_size) cursor = gap;
    void* base = mmap(reinterpret_cast<void*>(arena_start + cursor), span, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) {
        if (kind == Region::OnDevice) charge(*context.device, -long(padded));
        refuse(OutOfMemory, "the host is out of memory");
    }
    cursor += span + (regions.size() < most_gaps ? gap : 0);
    char* start = static_cast<char*>(base) + span - padded;
    memset(start, garbage, std::min(size, scribbled));
    memset(start + size, garbage, padded - size);
    regions[Address(start)] = {kind, &context, Address(start), size, true};
    tally(kind_name(kind), 1);
    return Address(start);
}

void release(Region::Kind kind, Address address) {
    if (kind == Region::OnDevice && free_lease(address)) return;
    auto found = regions.find(address);
    require(found != regions.end() && found->second.owned && found->second.kind == kind,
            InvalidValue, "not the start of a live allocation of that kind");
    found->second.context->healthy();
    discard(address);
}

void discard(Address address) {
    Region region = regions.extract(address).mapped();
    size_t padded = round_up(region.size, alignment), span = round_up(region.size, page);
    char* start = reinterpret_cast<char*>(address);
    if (size_t(std::count(start + region.size, start + padded, garbage)) != padded - region.size)
        violation("a write went past an allocation of " + std::to_string(region.size) + " bytes");
    munmap(start + padded - span, span);
    if (region.kind == Region::OnDevice) charge(*region.context->device, -long(padded));
    tally(kind_name(region.kind), -1);
}

void set_accessible(Address address, bool accessible) {
    size_t size = regions.at(address).size;
    mprotect(reinterpret_cast<void*>(address / page * page), round_up(size, page),
             accessible ? PROT_READ | PROT_WRITE : PROT_NONE);
    if (accessible) memset(reinterpret_cast<void*>(address), garbage, std::min(size, scribbled));
}

void adopt(Region region) { regions[region.start] = region; }

void disown(Address start) { regions.erase(start); }

bool mapped(const void* address, size_t size) {
    Address first = Address(address) / page * page;
    return size < arena_size &&
           !msync(reinterpret_cast<void*>(first), Address(address) + size - first, MS_ASYNC);
}

Region region_of(Address address, size_t size) {
    if (const Region* region = region_around(address)) {
        require(size <= region->start + region->size - address, InvalidValue,
                "the range runs past the end of its allocation");
        return *region;
    }
    require(!in_arena(address) && mapped(reinterpret_cast<void*>(address), size), InvalidValue,
            "the address is in no live allocation");
    return {};
}

bool reachable(const Context& context, Address address) {
    const Region* region = region_around(address);
    if (region) return region->kind == Region::Pinned || context.reaches(region->context);
    return in_arena(address) || address < page || region_around(address - 1);
}

}  // namespace standin
