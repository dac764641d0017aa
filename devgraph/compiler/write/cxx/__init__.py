"""Writes the IR as C++17 that includes no header.

For `Target.GPU` the text is complete device code for NVRTC and hiprtc. Kernels are
`extern "C" __global__`, and a `__local` pointer parameter is an unsigned 32-bit byte offset into
dynamic shared memory, whose base is aligned to 128 bytes.

For `Target.CPU`, compile with `HOST_OPTIONS`, after defining:

- `DG_CONTEXT`, a type. Every function takes `DG_CONTEXT dg_ctx` first and hands it on. It has
  `barrier()` and, each taking an `unsigned` axis of any value, `global_id`,
  `local_id`, `group_id`, `global_size`, `local_size` and `num_groups`. They may return any integer.
  Sub-groups also need its `services`, which is the cpu backend's `dg::Services*`.
- `DG_KERNEL` and `DG_HELPER`, which precede a function's return type, such as `static inline`.
- `DG_LOCAL`, which precedes a `__local` variable, such as `static thread_local`.

There, `__local` pointer parameters are plain pointers, and atomics on `__local` memory take it that
one thread runs a whole group. The writer's own names start with `dg_`, and the user's end in `_`
and perhaps a number.
"""
