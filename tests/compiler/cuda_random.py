"""Random bodies for the kernels of cuda_cases.py. They mix C++'s types, and nothing overflows."""

DECLARATIONS = """
template <class T> __device__ T twice(T x) { return x + x; }
template <class T, class U> __device__ auto either(bool first, const T &a, U b) {
    return first ? a : b; }
__device__ int kind(int) { return 1; } __device__ int kind(unsigned) { return 2; }
__device__ int kind(bool) { return 3; } __device__ int kind(double) { return 4; }
template <class T> __device__ void halve(T &x) { x /= 2; }
---
__shared__ double ring[8];
"""
TYPES = ("bool", "short", "unsigned char", "int", "unsigned", "float", "double")
LEAVES = ("i", "f", "t", "threadIdx.x", "blockDim.y", "3", "2u", "0.5f", "1.25", "true", "in[t]")


def expression(random, names, depth):
    if not depth:
        return random.choice((*LEAVES, *names))
    a, b, c = (expression(random, names, random.randrange(depth)) for _ in range(3))
    small = f"int(fmod(double({a}), 100.0))"
    return random.choice(
        (
            f"({a} {random.choice(('+', '-', '<', '>=', '==', '&&', '||'))} {b})",
            f"({small} {random.choice('*&|^')} {random.choice(LEAVES[2:7])})",
            f"({a} / {random.choice(('3', '2u', '4.0f'))})",
            f"({a} ? {b} : {c})",
            f"{random.choice('-+!')}({a})",
            f"static_cast<{random.choice(TYPES)}>({small})",
            f"{random.choice(('min', 'max'))}({a}, {b})",
            f"{random.choice(('twice', 'kind', 'fabs', 'floor'))}({a})",
            f"either({a}, {b}, {c})",
            f"abs({small})",
        )
    )


def case(random):
    names, lines = [], []
    for index in range(10):
        value, name = expression(random, names, 3), f"v{index}"
        lines.append(f"auto {name} = {value}; BOTH({name}); PUT(kind({name}));")
        lines.append(
            random.choice(
                (
                    f"if ({expression(random, names, 2)}) halve({name});",
                    f"for (int k = 0; k < i; k++) {name} = {name} / 2 + k;",
                    f"ring[t] = {name}; __syncthreads(); PUT(ring[7 - t]); __syncthreads();",
                )
            )
        )
        names.append(name)
    return DECLARATIONS + "\n".join(lines)
