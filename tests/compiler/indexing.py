"""Random kernels that do odd things with indices and pointers, and the addresses that they touch.

Each access is spelled with a macro. For the analysis, the macros are plain accesses. For a run,
they write the address to a log and touch nothing, so any address at all is harmless.
"""

import re
from collections import defaultdict
from itertools import count

import numpy as np

from devgraph import backend

# A run ends after this many passes and jumps in all, or this many accesses.
MAX_PASSES, MAX_ACCESSES = 12, 31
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
#define KERNEL(name) void name(LOG {PARAMS}) {{ int passes = 0;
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
int wrapped(int at, int size) { if (at < 0) return at + size; return at >= size ? 0 : at; }
global int *skipped(global int *at, int count) { at += count; return at + 1; }
int fetched(LOG global int *at, uint index) { return INDEX(at, index); }
void bump(int *value) { *value += 3; }
void redirect(global int **at, global int *to) { *at = to; }
"""
VARIABLES = {
    "i": "int i = get_global_id(0)",
    "j": "int j = get_global_id(1)",
    "a": "int a = get_global_id(0)",
    "u": "uint u = get_local_id(0)",
    "l": "long l = get_group_id(0)",
    "c": "uchar c = 253 + get_global_id(0)",
    "p": "global int *p = y + 1",
}

# In a form, # is a number, @ a pointer, ? a test and $ statements. K is a new name, and V is the
# one variable that a kernel plays with. C's own question mark is spelled as a backtick.
LEAVES = {
    "#": [*"VVVViijunm", "1", "2", "3", "-1", "5u", "2L", "(i - 2)", "(u - 1)", "(3 - V)"],
    "@": [*"xyyypp"],
    "?": ["i < n", "V >= 2", "u != 1", "j", "m > i", "V & 1", "u - 1 < 2", "c > 3"],
    "$": ["WRITE(y + V);", "V++;", "V += 2;", "V = #;", "(void)INDEX(@, #);", "p++;", ";"],
}
FORMS = {
    "#": [
        *(f"(# {op} #)" for op in "+-*^"),
        *("(# / 3)", "(# % 4)", "(# / (m % 3 + 1))", "(# >> 1)", "(# << 2)", "(# & 7)"),
        *("((i - #) / 2)", "((i - #) % 3)", "(int)((u - 1) >> 1)", "(# / (i - 9))"),
        *("(- #)", "(~#)", "(# * 0x40000000)", "(# + 0x7ffffffe)", "(# + 0xffffffffu)", "(?)"),
        *(f"({name})#" for name in ("char", "uchar", "short", "int", "uint", "long", "ulong")),
        *("min((int)#, (int)#)", "max((uint)#, (uint)#)", "clamp((int)#, 0, 5)", "((?) ` # : #)"),
        *("wrapped(#, 4)", "READ(x)", "mad24((int)# & 7, 3, (int)#)", "get_global_size(0)"),
    ],
    "@": ["(@ + #)", "(@ - #)", "(&@[#])", "skipped(@, #)", "((?) ` @ : @)"],
    "?": [
        *(f"# {op} #" for op in ("<", "<=", ">", ">=", "==", "!=")),
        *("(?) && (?)", "(?) || (?)", "!(?)", "(char)#", "(?) && (V += 2)", "V++ < 3"),
    ],
    "$": [
        *("$ $", "V -= #;", "V *= #;", "V >>= 1;", "p = @;", "p += #;", "(void)READ(p++);"),
        *("(void)INDEX(@, V++);", "VLOAD(#, @);", "VSTORE(#, @);", "ATOMIC(@);"),
        *("WRITE(&((global Record *)@)[#].rest[#]);", "WRITE((global short *)@ + #);"),
        *("fetched(log @, #);", "bump(&a); WRITE(x + a);", "redirect(&p, @); WRITE(p);"),
        "{ global int *both[] = {@, @}; WRITE(both[i & 1]); }",
        *("if (?) { $ }", "if (?) { $ } else { $ }", "if (?) return;"),
        "for (int K = #; K < #; K++) { PASS WRITE(@ + K); $ }",
        "for (int K = 0; K < 4; K += i - 2) { PASS WRITE(@ + K); }",
        "for (uint K = #; K <= #; K += #) { PASS (void)INDEX(@, K); $ }",
        "for (uint K = 2; K >= #; K--) { PASS WRITE(y + (int)K); }",
        "for (long K = #; K > #; K -= 2, p++) { PASS if (?) continue; WRITE(p + K); $ }",
        "for (uchar K = #; K < 220; K += 100) { PASS WRITE(@ + K); }",
        "for (int K = 0; K < 3; K++) { PASS $ if (?) break; V += 2; WRITE(y + V); }",
        "for (int K = 0; K < 3; K++) { PASS if (K == i) continue; V++; WRITE(x + V + 9 * K); }",
        "for (int K = 0; K < 3; K++) { PASS V++; WRITE(x + V); V += #; }",
        "while (V < #) { PASS WRITE(@ + V); V = V + 1; $ }",
        "do { PASS $ V++; } while (?);",
        "switch (# & 3) { case 0: $ case 1: $ break; default: $ }",
        "switch (i & 1) { case 0: for (V = 0; V < 2; V++, WRITE(x + V)) { case 1: PASS } }",
        "if (?) goto K; $ K: $",
        "K: $ PASS if (?) goto K;",
        "if (?) goto K; for (V = 0; V < 3; V++) { PASS K: WRITE(@ + V); }",
    ],
}
# Where a form of each kind goes. One access that is not understood makes the whole argument the
# answer, and hides any mistake, so kernels are short and there are many.
FRAMES = {
    "#": "$ WRITE(y + {});",
    "@": "$ WRITE({});",
    "?": "if ({}) WRITE(x + V); else WRITE(y + V);",
    "$": "{} WRITE(y + V); (void)READ(p);",
}


def random_bodies(random, each):
    """Returns `each` bodies for every form, in which the form's operands are random."""
    names = count()

    def expand(text, variable, nesting):
        name = f"k{next(names)}"

        def operand(match):
            if match[0] in "VK":
                return name if match[0] == "K" else variable
            table = FORMS if random.random() < nesting else LEAVES
            return expand(random.choice(table[match[0]]), variable, nesting / 2)

        return re.sub(r"[#@?$]|\b[VK]\b", operand, text)

    return [
        expand(FRAMES[kind].format(form), random.choice("aaulcn"), 0.3).replace("`", "?")
        for kind, forms in FORMS.items()
        for form in forms * each
    ]


def program(macros, bodies):
    def declared(body):
        return "".join(
            f"{VARIABLES[name]}; " for name in VARIABLES if re.search(rf"\b{name}\b", body)
        )

    kernels = (f"KERNEL(k{at}) {declared(body)}{body} }}\n" for at, body in enumerate(bodies))
    return macros + HELPERS + "".join(kernels)


def touched(driver, bodies, grid, block, arguments):
    """Runs the bodies on a cpu driver with each pair of `n` and `m`.

    Returns a dict by body's index, pair, buffer's position and work-item's ids, which has sets of
    the offset, the size and whether the access writes.
    """
    rows, columns = grid[1] * block[1], grid[0] * block[0]
    trace = np.zeros((rows, columns, len(bodies), MAX_ACCESSES + 1, 3), np.int64)
    step = trace[0, 0, 0].size
    calls = "".join(f"k{at}(trace + {at * step}, x, x + 1, n, m);" for at in range(len(bodies)))
    text = f"""{program(LOGGING, bodies)}
    kernel void run(global long *trace, int n, uint m) {{
        global void *x = 0;
        trace += (get_global_id(1) * {columns} + get_global_id(0)) * {trace[0, 0].size};
        {calls}
    }}\n"""
    module, found = driver.compile(backend.Source(text, options=("-O0",))), defaultdict(set)
    memory = driver.allocate(trace.nbytes)
    for n, m in arguments:
        driver.fill(memory, b"\0", trace.nbytes)
        values = np.int32(n).tobytes(), np.uint32(m).tobytes()
        handle = module.kernels["run"].handle
        driver.launch(backend.Kernel(handle, grid, block, (memory,), values))
        driver.download(trace, memory)
        for row, column, body in np.ndindex(trace.shape[:3]):
            log = trace[row, column, body]
            for address, size, writes in log[1 : log[0, 0] + 1].tolist():
                key = body, (n, m), address & 1, (column, row, 0)
                found[key].add((address & -2, size, bool(writes)))
    driver.free(memory)
    return found
