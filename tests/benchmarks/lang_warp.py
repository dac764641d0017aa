"""The kernels of lang_kernels.py in Warp, as captured CPU graphs."""

import warp as wp

from tests.benchmarks.lang_kernels import SOFTENING, TILE

wp.config.log_level = wp.LOG_WARNING

Vector, Matrix, Points = wp.array(dtype=float), wp.array2d(dtype=float), wp.array(dtype=wp.vec3)
# Warp keeps its default of fusing products into sums, which devgraph never does.
OPTIONS = {"enable_backward": False, "optimization_level": 3}
kernel = wp.kernel(module="unique", module_options=OPTIONS)


@kernel
def saxpy(y: Vector, x: Vector, a: float):
    i = wp.tid()
    y[i] = y[i] + a * x[i]


@kernel
def stencil(out: Matrix, u: Matrix, weight: float):
    row, column = wp.tid()
    i, j = row + 1, column + 1
    out[i, j] = weight * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@kernel
def reduction(result: Vector, x: Vector):
    """On a CPU this is a little faster than `tile_sum`."""
    wp.atomic_add(result, 0, x[wp.tid()])


@kernel
def product(c: Matrix, a: Matrix, b: Matrix):
    i, j = wp.tid()
    total = wp.tile_zeros(shape=(TILE, TILE), dtype=float)
    for start in range(0, b.shape[0], TILE):
        left = wp.tile_load(a, shape=(TILE, TILE), offset=(i * TILE, start))
        right = wp.tile_load(b, shape=(TILE, TILE), offset=(start, j * TILE))
        wp.tile_matmul(left, right, total)
    wp.tile_store(c, total, offset=(i * TILE, j * TILE))


@kernel
def bodies(velocity: Points, place: Points, mass: Vector, dt: float):
    i = wp.tid()
    here, total = place[i], wp.vec3()
    for j in range(place.shape[0]):
        step = place[j] - here
        square = wp.dot(step, step) + SOFTENING
        total += mass[j] / (square * wp.sqrt(square)) * step
    velocity[i] = velocity[i] + dt * total


def shared(array):
    points = array.shape[1:] == (3,)
    dtype, shape = (wp.vec3, len(array)) if points else (float, array.shape)
    return wp.array(ptr=array.ctypes.data, dtype=dtype, shape=shape, device="cpu")


def prepare(name, args, size):
    """Returns a function that runs a kernel on the memory of the NumPy arrays among `args`."""
    inputs = [shared(arg) if hasattr(arg, "shape") else arg for arg in args]
    with wp.ScopedCapture(device="cpu") as capture:
        if name == "product":
            tiles = [n // TILE for n in size]
            wp.launch_tiled(product, dim=tiles, inputs=inputs, block_dim=64, device="cpu")
        else:
            size = args[1].shape if name == "reduction" else size
            wp.launch(globals()[name], size, inputs, device="cpu")
    return lambda alive=inputs: wp.capture_launch(capture.graph)
