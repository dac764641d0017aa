"""Random kernels that do odd things with indices and pointers, and the addresses that they touch.

Each access is spelled with a macro. For the analysis, the macros are plain accesses. For a run,
they write the address to a log and touch nothing, so any address at all is harmless.
"""

import numpy as np

from devgraph import backend

# A run ends after this many passes and jumps in all, or this many accesses.
MAX_PASSES, MAX_ACCESSES = 12, 63
PARAMS = "global int *x, global int *y, int n, uint m"
PLAIN = f"""
#define KERNEL(name) kernel void name({PARAMS}) {{
#define LOG
#define log
#define PASS
#define READ(p) (*(p))
#define WRITE(p) *(p) = 1
#define INDEX(p, i) (p)[i]
#define VLOAD(i, p) vload4(i, p).y
#define VSTORE(i, p) vstore3((int3)1, i, p)
#define ATOMIC(p) atomic_inc(p)
"""
# The lowest bit of an address says which argument it came from.
LOGGING = f"""
#define KERNEL(name) kernel void name(global long *trace, ulong zero, int n, uint m) {{ \\
    global int *x = (global int *)zero, *y = (global int *)(zero + 1); \\
    trace += (get_global_id(1) * get_global_size(0) + get_global_id(0)) * {3 * MAX_ACCESSES + 3}; \\
    int passes = 0;
#define LOG global long *trace,
#define log trace,
#define PASS if (++passes > {MAX_PASSES}) return;
int note(LOG global void *address, int size, int writes) {{
    if (*trace < {MAX_ACCESSES}) vstore3((long3)((long)address, size, writes), ++*trace, trace);
    return *trace % 5;
}}
#define READ(p) note(log p, sizeof(*(p)), 0)
#define WRITE(p) note(log p, sizeof(*(p)), 1)
#define INDEX(p, i) READ(&(p)[i])
#define VLOAD(i, p) note(log p + 4 * (size_t)(i), 16, 0)
#define VSTORE(i, p) note(log p + 3 * (size_t)(i), 12, 1)
#define ATOMIC(p) note(log p, 4, 1)
"""
HELPERS = """
typedef struct { int first; short rest[6]; } Record;
typedef struct { global int *at; } Holder;
int wrapped(int at, int size) { if (at < 0) return at + size; return at >= size ? 0 : at; }
global int *skipped(global int *at, int count) { at += count; return at + 1; }
int fetched(LOG global int *at, uint index) { return INDEX(at, index); }
void bump(int *value) { *value += 3; }
void redirect(global int **at, global int *to) { *at = to; }
"""
START = """int i = get_global_id(0), j = get_global_id(1), a = i, e = 1; uint u = get_local_id(0);
long l = get_group_id(0); uchar c = 253 + i; global int *p = x, *q = y + i, *r = x;"""

# In a form, # is a number, @ a pointer, ? a test, $ statements, V a variable and K a new name.
LEAVES = {
    "#": [*"iijjaaulcnme", "0", "1", "2", "3", "-1", "5u", "2L", "get_local_size(0)"],
    "@": [*"xxyypqr"],
    "?": ["i < n", "a >= 2", "u != 1", "j", "m > i", "i == 2"],
    "$": ["WRITE(@ + #);", "(void)INDEX(@, #);"],
    "V": [*"aaaulcn"],
}
FORMS = {
    "#": [
        *(f"(# {op} #)" for op in "+++--**"),
        *("(# / 3)", "(# % 4)", "(# / (m % 3 + 1))", "(# >> 1)", "(# << 2)", "(# & 7)", "(# ^ #)"),
        *("(- #)", "(~#)", "(# * 0x40000000)", "(# + 0x7ffffffe)", "(# + 0xffffffffu)", "(?)"),
        *(f"({name})#" for name in ("char", "uchar", "short", "int", "uint", "long", "ulong")),
        *("min((int)#, (int)#)", "max((uint)#, (uint)#)", "clamp((int)#, 0, 5)", "((?) \0 # : #)"),
        *("wrapped(#, 4)", "READ(@)", "mad24((int)# & 7, 3, (int)#)", "get_global_size(0)"),
    ],
    "@": ["(@ + #)", "(@ - #)", "(&@[#])", "skipped(@, #)", "((?) \0 @ : @)"],
    "?": [
        *(f"# {op} #" for op in ("<", "<", "<=", ">", ">=", "==", "!=")),
        *("(?) && (?)", "(?) || (?)", "!(?)", "(char)#", "(?) && (V += 2)", "V++ < 3"),
    ],
    "$": [
        *("$ $", "$ $", "$ $", "$ $ $", "V = #;", "V += #;", "V *= #;", "V--;", "V >>= 1;"),
        *("p = @;", "q += #;", "p++;", "(void)READ(q++);", "(void)INDEX(@, V++);"),
        *("VLOAD(#, @);", "VSTORE(#, @);", "ATOMIC(@);", "fetched(log @, #);"),
        *("WRITE(&((global Record *)@)[#].rest[#]);", "WRITE((global short *)@ + #);"),
        *("bump(&e);", "redirect(&r, @);", "{ global int *both[] = {@, @}; p = both[i & 1]; }"),
        *("if (?) { $ }", "if (?) { $ } else { $ }", "if (?) return;", "if (?) V = #; $"),
        "for (int K = #; K < #; K++) { PASS WRITE(@ + K); $ }",
        "for (uint K = #; K <= #; K += #) { PASS (void)INDEX(@, K); $ }",
        "for (long K = #; K > #; K -= 2, q++) { PASS if (?) continue; WRITE(q + K); $ }",
        "for (uchar K = #; K < #; K += 100) { PASS WRITE(@ + K); }",
        "for (int K = 0; K < 3; K++) { PASS $ if (?) break; $ a += 2; WRITE(@ + a); }",
        "for (int K = 0; K < n; K++) { PASS if (?) continue; a++; WRITE(@ + a); }",
        "while (a < #) { PASS WRITE(@ + a); a = a + 1; $ }",
        "do { PASS $ V++; } while (?);",
        "switch (# & 3) { case 0: $ case 1: $ break; default: $ }",
        "switch (# & 1) { case 0: for (a = 0; a < 2; a++) { PASS $ case 1: WRITE(@ + a); } }",
        "if (?) goto K; $ K: $",
        "K: $ PASS if (?) goto K;",
        "if (?) goto K; for (a = 0; a < 3; a++) { PASS K: WRITE(@ + a); }",
    ],
}


def random_body(random):
    names = iter(range(10**6))

    def expand(text, depth):
        name, parts = f"k{next(names)}", []
        for before, char, after in zip(f" {text}", text, f"{text[1:]} ", strict=False):
            if char in "VK" and (before.isalpha() or after.isalpha()):
                parts.append(char)
            elif char in LEAVES:
                deeper = char in FORMS and random.random() < depth / (2 if char == "$" else 4)
                form = random.choice((FORMS if deeper else LEAVES)[char])
                parts.append(expand(form, depth - 1 if deeper else min(depth, 1.5)))
            else:
                parts.append(name if char == "K" else char)
        return "".join(parts)

    return expand("$ $", 2.6).replace("\0", "?")


def program(macros, bodies):
    kernels = (f"KERNEL(k{at}) {START} {body} }}\n" for at, body in enumerate(bodies))
    return macros + HELPERS + "".join(kernels)


def logged(driver, kernel, grid, block, n, m):
    """Runs a `LOGGING` kernel on cpu. Yields the ids, argument, offset, size and `writes`."""
    rows, columns = grid[1] * block[1], grid[0] * block[0]
    trace = np.zeros((rows, columns, MAX_ACCESSES + 1, 3), np.int64)
    values = np.uint64(0).tobytes(), np.int32(n).tobytes(), np.uint32(m).tobytes()
    driver.launch(backend.Kernel(kernel.handle, grid, block, (trace.ctypes.data,), values))
    for row, logs in enumerate(trace.tolist()):
        for column, ((count, _, _), *accesses) in enumerate(logs):
            for address, size, writes in accesses[:count]:
                yield (column, row, 0), address & 1, address & -2, size, bool(writes)
