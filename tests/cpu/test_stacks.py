"""Kernels within the limits run whatever stack their caller has, each in its own interpreter."""

import pytest

SETUP = '''
import resource, signal, threading
cpu = dg.device("cpu")
BODY = """{
    volatile int a[200000];
    a[0] = a[199999] = 1;
    WAIT;
    d[ID] += a[n] + a[199999 - n];
}"""
OPENCL = "kernel void k(global int *d, int n)" + BODY.replace("ID", "get_global_id(0)")
CUDA = "__global__ void k(int *d, int n)" + BODY.replace("ID", "blockIdx.x * 2 + threadIdx.x")
# Twelve calls deep, these take more than the 8 MiB that a thread usually has.
CALLS = """
template <int depth> __device__ __attribute__((noinline)) int deep(int n) {
    volatile int a[200000];
    a[0] = a[199999] = 1;
    if constexpr (depth > 1) a[n] += deep<depth - 1>(n) - 2;
    return a[n] + a[199999 - n];
}
__global__ void k(int *d, int n) { d[blockIdx.x * 2 + threadIdx.x] += deep<12>(n); }
"""

def run(kernel):
    """Launches it, and replays two chains of it: long enough for tiles, and for workers."""
    halves = [cpu.zeros(4096, np.int32) for _ in range(2)]
    builder = dg.GraphBuilder(cpu)
    for d in halves:
        cpu.launch(kernel, d, 0, grid=2048, block=2)
        for _ in range(2):
            builder.add_kernel(kernel, d, 0, grid=2048, block=2)
    graph = builder.build()
    for _ in range(2):
        graph.replay()
    print({value for d in halves for value in d.numpy().tolist()})

def on_small_thread(work, *args):
    threading.stack_size(256 << 10)
    thread = threading.Thread(target=work, args=args)
    thread.start()
    thread.join()
'''


@pytest.mark.parametrize(
    "arguments",
    [
        'OPENCL.replace("WAIT", "")',
        'OPENCL.replace("WAIT", "barrier(CLK_LOCAL_MEM_FENCE)")',
        'CUDA.replace("WAIT", "[] { __syncthreads(); }()"), language="cuda"',
        'CALLS, language="cuda"',
    ],
    ids=["tiles", "barrier", "fibers", "calls"],
)
def test_a_thread_with_a_small_stack_runs_large_kernels(python, arguments):
    script = f"on_small_thread(run, cpu.compile({arguments})['k'])"
    assert python(SETUP + script, DEVGRAPH_CPU_THREADS="3") == "{10}\n"


def test_stacks_grow_for_a_later_program_and_ignore_the_limit_on_the_main_thread(python):
    script = """
small = cpu.compile(CUDA.replace("WAIT", ""), language="cuda")["k"]
run(small)
large = cpu.compile(CALLS, language="cuda")["k"]
resource.setrlimit(resource.RLIMIT_STACK, (512 << 10, resource.getrlimit(resource.RLIMIT_STACK)[1]))
run(large)
"""
    assert python(SETUP + script, DEVGRAPH_CPU_THREADS="3") == "{10}\n{10}\n"
