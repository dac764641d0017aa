// Work-items and work-groups. On a CPU, the backend's context answers the queries.

// == dg_shared
extern __shared__ __attribute__((aligned(128))) unsigned char dg_shared[];
// == dg_local_id
DG_FN dg_uint dg_local_id(dg_uint axis) {
    return axis == 0 ? threadIdx.x : axis == 1 ? threadIdx.y : axis == 2 ? threadIdx.z : 0u;
}
// == dg_group_id
DG_FN dg_uint dg_group_id(dg_uint axis) {
    return axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : axis == 2 ? blockIdx.z : 0u;
}
// == dg_local_size
DG_FN dg_uint dg_local_size(dg_uint axis) {
    return axis == 0 ? blockDim.x : axis == 1 ? blockDim.y : axis == 2 ? blockDim.z : 1u;
}
// == dg_num_groups
DG_FN dg_uint dg_num_groups(dg_uint axis) {
    return axis == 0 ? gridDim.x : axis == 1 ? gridDim.y : axis == 2 ? gridDim.z : 1u;
}
// == dg_global_id
DG_FN dg_ulong dg_global_id(dg_uint axis) {
    return dg_ulong(dg_group_id(axis)) * dg_local_size(axis) + dg_local_id(axis);
}
// == dg_global_size
DG_FN dg_ulong dg_global_size(dg_uint axis) {
    return dg_ulong(dg_num_groups(axis)) * dg_local_size(axis);
}
// == dg_fence
DG_FN void dg_fence() {
#if DG_GPU
    __threadfence();
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}
// == dg_group_copy
template <class T>
DG_FN void dg_group_copy(T* to, T* from, dg_ulong count, dg_ulong stride, bool gather, int item,
                         int items) {
    for (dg_ulong k = item; k < count; k += items)
        to[gather ? k : k * stride] = from[gather ? k * stride : k];
}
