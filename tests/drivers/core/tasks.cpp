// Turns the arguments of a launch, copy or fill into a task, or refuses them.
#include "core.h"

namespace standin {

namespace {

const void* extra_buffer(void** extra, const Function& function) {
    void* const buffer_marker = reinterpret_cast<void*>(1);
    void* const size_marker = reinterpret_cast<void*>(2);
    void* const end_marker = reinterpret_cast<void*>(vendor.hip ? 3 : 0);
    if (vendor.hip)
        require(extra[0] == buffer_marker && extra[2] == size_marker && extra[4] == end_marker,
                InvalidValue, "extra must be: buffer, address, size, pointer to size, end (3)");
    const void *buffer = nullptr, *size = nullptr;
    for (; *extra != end_marker; extra += 2) {
        require(*extra == buffer_marker || *extra == size_marker, InvalidValue,
                "unknown marker in extra");
        (*extra == buffer_marker ? buffer : size) = extra[1];
    }
    require(buffer && size, InvalidValue, "extra needs a buffer and its size");
    size_t bytes = *static_cast<const size_t*>(size);
    require(bytes >= function.param_bytes, InvalidValue, "extra is smaller than the parameters");
    require(vendor.hip || bytes == function.param_bytes, OutOfResources,
            "extra is larger than the parameters");
    return buffer;
}

string copy_arguments(const Launch& launch, const Function& function) {
    require(!launch.params || !launch.extra, InvalidValue, "both kernelParams and extra");
    string args(function.param_bytes, '\0');
    if (args.empty()) return args;
    if (launch.extra)
        return {static_cast<const char*>(extra_buffer(launch.extra, function)), args.size()};
    require(launch.params, InvalidValue, "the kernel has parameters and got no arguments");
    for (size_t i = 0; i < function.sizes.size(); i++) {
        require(launch.params[i], InvalidValue, "a null entry in kernelParams");
        memcpy(&args[function.offsets[i]], launch.params[i], function.sizes[i]);
    }
    return args;
}

void check_items(unsigned& grid, unsigned block, bool updating) {
    if (uint64_t(grid) * block >> 32 == 0) return;
    require(updating, InvalidConfiguration, "grid times block must stay below 2^32");
    violation("an update with grid times block past 2^32 was truncated in silence");
    grid = grid * block / block;
}

void check_dims(Task& task, bool updating) {
    Dims &grid = task.grid, &block = task.block;
    int status = vendor.hip ? InvalidConfiguration : InvalidValue;
    require(grid.x && grid.y && grid.z && block.x && block.y && block.z, status,
            "a zero dimension");
    require(block.x <= 1024 && block.y <= 1024 && block.z <= (vendor.hip ? 1024u : 64u) &&
                block.volume() <= 1024,
            status, "the block is too large for the device");
    require(block.volume() <= task.function->max_threads, vendor.hip ? LaunchFailed : InvalidValue,
            "the block exceeds the kernel's launch bounds");
    const Dims& only = task.function->required_block;
    require(!only.x || (block.x == only.x && block.y == only.y && block.z == only.z), InvalidValue,
            "the kernel requires another block");
    if (!vendor.hip)
        return require(grid.x >> 31 == 0 && grid.y < 65536 && grid.z < 65536, status,
                       "the grid is too large");
    check_items(grid.x, block.x, updating);
    check_items(grid.y, block.y, updating);
    check_items(grid.z, block.z, updating);
}

Region side_of(Address address, Side side, size_t size) {
    Region region = region_of(address, size);
    require(side != DeviceSide || region.kind != Region::Pageable, InvalidValue,
            "host memory where device memory is expected");
    require(side != HostSide || region.kind != Region::OnDevice, InvalidValue,
            "device memory where host memory is expected");
    return region;
}

}  // namespace

void check_attributes(const Task& task) {
    if (task.cooperative) {
        require(!task.uses_extra, InvalidValue, "a cooperative kernel cannot use extra");
        require(task.grid.volume() * task.block.volume() <= 108 * 2048, CooperativeLaunchTooLarge,
                "a cooperative grid must be resident all at once");
    }
    const Dims &cluster = task.cluster, &grid = task.grid;
    if (!cluster.x && !cluster.y && !cluster.z) return;
    require(task.context->device->sm >= 90, InvalidValue, "this device has no clusters");
    require(cluster.volume() && cluster.volume() <= (task.function->large_clusters ? 16u : 8u),
            InvalidClusterSize, "the cluster is empty or too large");
    require(grid.x % cluster.x == 0 && grid.y % cluster.y == 0 && grid.z % cluster.z == 0,
            InvalidClusterSize, "the cluster does not divide the grid");
}

Task kernel_task(const Launch& launch, bool updating) {
    Task task;
    task.kind = Task::Kernel;
    task.function = find<Function>(launch.function).get();
    task.module = task.function->module->shared_from_this();
    task.context = &task.module->context->healthy();
    task.grid = launch.grid, task.block = launch.block, task.shared = launch.shared;
    task.cluster = launch.cluster, task.cooperative = launch.cooperative;
    if (task.function->cluster.x) task.cluster = task.function->cluster;
    task.uses_extra = launch.extra;
    check_dims(task, updating);
    check_attributes(task);
    require(launch.shared <= task.function->max_dynamic_shared, InvalidValue,
            "more dynamic shared memory than the function allows");
    require(task.function->param_bytes <= task.context->device->max_params(), InvalidValue,
            "the parameters are too large for this driver");
    task.args = copy_arguments(launch, *task.function);
    return task;
}

Task copy_task(Address dest, Side dest_side, Address src, Side src_side, size_t size) {
    Task task;
    task.kind = Task::Copy;
    if (!size) return task;
    Region to = side_of(dest, dest_side, size), from = side_of(src, src_side, size);
    if (dest != src && dest < src + size && src < dest + size)
        violation("a copy's ranges overlap, which is undefined");
    task.dest = dest, task.dest_kind = to.kind, task.dest_context = to.context;
    task.src = src, task.src_kind = from.kind, task.src_context = from.context;
    task.count = size;
    return task;
}

Task peer_copy_task(Address dest, Context& to, Address src, Context& from, size_t size) {
    Task task = copy_task(dest, DeviceSide, src, DeviceSide, size);
    require(!size || (task.dest_context == &to.healthy() && task.src_context == &from.healthy()),
            InvalidValue, "the memory is not on the device that the call names");
    return task;
}

Task fill_task(Address dest, unsigned value, unsigned width, size_t count) {
    require(width == 1 || width == 2 || width == 4, InvalidValue, "elements have 1, 2 or 4 bytes");
    require(width == 4 || value >> 8 * width == 0, InvalidValue, "the value exceeds its element");
    require(dest % width == 0, InvalidValue, "the address is misaligned for the element");
    require(count <= SIZE_MAX / width, InvalidValue, "the size overflows");
    Task task;
    task.kind = Task::Fill;
    if (!count) return task;
    Region to = side_of(dest, DeviceSide, count * width);
    task.dest = dest, task.dest_kind = to.kind, task.dest_context = to.context;
    task.value = value, task.width = width, task.count = count;
    return task;
}

Task host_task(void (*callback)(void*), void* data) {
    require(callback, InvalidValue, "null host function");
    Task task;
    task.kind = Task::Host, task.callback = callback, task.dest = Address(data);
    return task;
}

Task event_task(Task::Kind kind, const void* event) {
    Task task;
    task.kind = kind, task.event = event_at(event);
    return task;
}

}  // namespace standin
