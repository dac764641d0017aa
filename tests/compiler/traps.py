# ruff: noqa: E501
"""Places where OpenCL C is not C++, each with the value that OpenCL C gives.

Each body may use `one`, `two` and `minus` (1, 2 and -1), `half_` (0.5f) and `scratch`.
"""

SHARED = r"""
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
typedef struct { int lo, hi; float4 xy; } Range;
typedef struct Node { char tag; struct Inner { short a[3]; } inner; double w; } Node;
struct __attribute__((packed)) Packed { char c; int i; };
struct Wide { char c; int i __attribute__((aligned(16))); };
typedef union { float f; uint u; uchar bytes[4]; } Bits;
typedef enum { RED, GREEN = 5, BLUE } Color;
typedef __global long *Cells;
constant int table[] = {3, 1, 4, [6] = 9, 2};
__constant float4 corners[2] = {(float4)(1, 2, 3, 4) * 2, -(float4)(0.5f)};
__constant char greeting[] = "hi\n\xff";
__constant int twice = 2 * sizeof(table) / sizeof(*table);
__constant float limits[] = {-INFINITY, 1 / 3.0f, FLT_MAX};
int later(int x);
static inline int second(const int *p) { return p[1]; }
inline float4 doubled(float4 v) { return v + v; }
int2 spread(int x) { return x; }
int corner(int m[][3]) { return m[1][2]; }
long digits(int4 v) { return ((v.x * 10L + v.y) * 10 + v.z) * 10 + v.w; }
int new(int class) { return class + 1; }
int no_result(int *p) { *p = 8; }
int later(int x) { return x * 7; }
typedef struct { float a, b, c, d; } Quad __attribute__((aligned(16)));
enum Flags { LOW = 1, TOP = 1u << 31 };
int next(int *p) { return ++*p; }
int2 next2(int *p) { return next(p); }
int pair(int a, int b) { return a * 10 + b; }
"""

TRAPS = {
    "a vector literal is no comma expression": ("return digits((int4)(one, two, 3, 4));", 1234),
    "literals nest": ("return digits((int4)(one, (int2)(two, 3), 4.9f));", 1234),
    "one scalar fills a literal": ("return digits((int4)(two)) + digits((int4)one);", 3333),
    "a component follows a literal": ("return (int4)(one, two, 3, 4).z;", 3),
    "a cast follows a vector cast": ("return digits((int4)(int)(half_ * 7));", 3333),
    "a vector takes braces": ("int4 v = {one, two, 3, 4}; return digits(v);", 1234),
    "scalars spread": ("int4 v = two; v = v * 3; return digits(v) + spread(one).y;", 6667),
    "a scalar argument spreads": ("return doubled(half_).w;", 1),
    "true spreads as -1": ("bool b = one; float2 f = b; return ((int4)b).y + f.x;", -2),
    "as an operand true is 1": ("bool b = one; int2 v = 5; return (v + b).x + (one ? b : v).y;", 7),
    "a literal may hold a conditional": ("int4 a = 1, b = 2; return (int4)(one ? a : b).x;", 1),
    "int shifts wrap": ("return (one << (32 + two)) + (256 >> (minus - 30));", 132),
    "long shifts wrap": ("return (long)one << (64 + 33 * one);", 1 << 33),
    "a char shifts as an int": ("char c = one; return c << (one + 8);", 512),
    "a char lane shifts as a char": ("char2 c = (char)one; return (c << (char)9).x;", 2),
    "a shift in place wraps": ("int a[2] = {1, 1}, k = 0; a[k++] <<= 33 * one; return a[0] * 10 + k;", 21),
    "shifts keep their precedence": ("return one << two + 1 < 9 | minus << 1 & 6;", 7),
    "division keeps its precedence": ("int x = 100; x /= two + 3; return x / two * 3 % 7 - -9 / two;", 6),
    "char is signed": ("char c = 200 * one; return c + '\\377';", -57),
    "long has 64 bits": ("return sizeof(long) + (1L << 40) * one;", 8 + (1 << 40)),
    "literals have C's types": ("return (minus < 0xffffffff) * 10 + (minus < 4294967295) + 010;", 9),
    "abs is unsigned": ("return abs(minus) - 2 > 0;", 1),
    "a comparison is an int": ("return sizeof(one < two) * 10 + sizeof('a') + as_int(one < two);", 45),
    "a comparison picks the int overload": ("return max(one < two, 0) + clz(one && two);", 32),
    "vector truth is -1": ("return digits((int4)(0, 1, 2, 3) > one);", -11),
    "double lanes compare to long": ("return sizeof((double2)half_ < 1.0);", 16),
    "vector logic is by lane": ("int4 v = (int4)(0, 1, 0, two); return digits(v && v.wwxx || !v.y);", -100),
    "vector logic evaluates both sides": ("int2 v = 0, w = 0; int2 r = v && (w += one); return w.x;", 1),
    "a vector condition reads top bits": ("return digits((int4)(one, minus, 0, -8) ? 7 : 2);", 2727),
    "a scalar condition picks a vector": ("return digits(one ? (int4)(1, 2, 3, 4) : 0);", 1234),
    "scalar select reads any bit": ("return select(3, 4, one) * 10 + select((int2)3, 4, (int2)one).x;", 43),
    "float3 is padded": ("float3 a[2]; return sizeof a + vec_step(float3) + sizeof(char3);", 40),
    "swizzles read": ("int4 v = (int4)(one, 2, 3, 4); return digits(v.wzyx) - digits(v.s0011);", 3199),
    "swizzles write": ("int4 v = (int4)(one, 2, 3, 4); v.xy = v.yx; v.wz += 5; return digits(v);", 2189),
    "swizzles nest": ("int8 v = 0; v.hi.odd = (int2)(one, two); v.lo.hi.x = 3; return digits(v.s2576);", 3120),
    "halves": ("int4 v = (int4)(one, 2, 3, 4); return digits((int4)(v.odd, v.even)) + v.hi.lo;", 2416),
    "halves of three": ("int3 v = (int3)(one, 2, 3); v.hi = (int2)(7, 0); return v.even.y + v.lo.y;", 9),
    "hexadecimal components": ("int16 v = 0; v.sAf = (int2)(one, two); return v.sa * 10 + v.SF;", 12),
    "a swizzle's vector is evaluated once": ("int4 a[2] = {0}; int k = 0; a[k++].xy += one; return k + a[0].y;", 2),
    "swizzles count": ("int4 v = one; int2 old = v.xz++; --v.w; return digits(v) + old.x;", 2121),
    "members may be named like components": ("Range r = {one, two, 3}; r.xy.xy = 4; return r.lo + r.hi + r.xy.y + r.xy.z;", 10),
    "C++ keywords are names": ("int this = one, template = two, and = 3, delete = new(and); return this + template + delete;", 7),
    "vendors' names are names": ("int threadIdx = one, linux_ = 2, dg_ctx = 3, y1 = 4, _N = 5; return threadIdx + linux_ + dg_ctx + y1 + _N;", 15),
    "a variable hides a built-in": ("int min = two; { int min = 5; } return max(min, 1);", 2),
    "a variable hides a typedef": ("int Range = two; return Range * 3;", 6),
    "void pointers convert": ("int x = two; void *v = &x; int *p = v; return *p + second(v - sizeof x);", 4),
    "null pointers": ("__global long *p = 0; return !p + (p == 0) + (scratch != 0) + ((one ? p : scratch) == p);", 4),
    "pointers subtract": ("Cells p = scratch + 3; return (p - scratch) * 10 + ((size_t)p - (size_t)scratch);", 54),
    "types pun": ("float f = half_; *(uint *)&f += 1 << 23; return f;", 1),
    "compound literals": ("Range r; r = (Range){.hi = two}; return r.hi + r.lo + ((int[]){one, 5})[1];", 7),
    "a compound literal is an object": ("return ++(&(Range){one})->lo;", 2),
    "designators come in any order": ("Node n = {.w = 4, .inner.a[1] = two, 3, .tag = one}; return n.tag + n.inner.a[2] * 10 + n.w;", 35),
    "a union starts from any member": ("Bits b = {.u = 0x3f800000 * one}; return b.f + b.bytes[3];", 64),
    "braces may be left out": ("int m[][3] = {one, 2, 3, 4, 5, 6, {7}}; return corner(m) + sizeof m + m[2][1];", 42),
    "initialisers narrow": ("uchar c[] = {minus, 2.5f}; float f[] = {one, 0.1}; return c[0] + c[1] + f[0];", 258),
    "an inner struct is visible": ("struct Inner i = {{one, two}}; return i.a[1];", 2),
    "anonymous members": ("struct { int a; union { int b; float c; }; } s = {.b = two}; return s.a + s.b;", 2),
    "layouts": ("return sizeof(Node) * 10000 + sizeof(struct Packed) * 100 + sizeof(struct Wide);", 160532),
    "enums are integers": ("Color c = one; c += GREEN; c++; return c + BLUE;", 13),
    "tables": ("return table[two] + table[7 * one] + table[5] + twice + corners[one - 1].w + corners[1].x * 2;", 29),
    "tables of reals": ("return isinf(limits[one - 1]) + (limits[one] == 1.0f / 3) + (limits[two] > 3e38f);", 3),
    "strings": ("__constant char *s = \"a\" \"bc\"; return sizeof greeting + greeting[3 * one] + s[two];", 103),
    "const sizes an array": ("const int n = 3; int a[n * 2]; return sizeof a;", 24),
    "restrict": ("int x = two; int *restrict p = &x; const int *__restrict q = p; return *q;", 2),
    "goto passes initialisers": ("int s = 0; if (!one) goto end; int a[] = {1, two}, t = a[1]; s = t; end: return s;", 2),
    "a case passes an initialiser": ("switch (two) { case 1:; int k = 3; return k; case 1 + 1: k = 4; default: return k + 1; }", 5),
    "a loop's body is a new scope": ("int s = 0; for (int k = 0; k < two; k++) { int k = 5; s += k; } return s;", 10),
    "else binds to the nearest if": ("if (one) if (!two) return 1; else return 2; return 3;", 2),
    "a function may run off its end": ("int x = 0; no_result(&x); return x + later(one);", 15),
    "floats stay floats": ("return (16777216 * one + 1.0f == 16777216.0f) + sizeof(sqrt(half_)) + sizeof(half_ * 2.0);", 13),
    "hexadecimal floats": ("return 0x1.8p+3f * half_ + 1.e1f + .5e1;", 21),
    "length neither overflows nor vanishes": ("return rint(length((float2)(3e30f, 4e30f) * one) / 1e30f + length((float2)(3e-30f, 4e-30f) * one) * 1e30f);", 10),
    "atomics return the old value": (
        "__global int *p = (__global int *)scratch; *p = 5; int s = atomic_sub(p, two) + atomic_dec(p);"
        "s += atomic_min(p, minus) + atomic_max((__global uint *)p, 7) + atomic_and(p, 12);"
        "s += atomic_or(p, 1) + atomic_xor(p, 3) + atomic_cmpxchg(p, 0, 9) + atomic_cmpxchg(p, 14, 9);"
        "return s * 100 + atomic_xchg(p, 0);",
        6109,
    ),
    "64-bit atomics": (
        "*scratch = 1L << 40; atom_add(scratch, minus); atom_inc(scratch); atom_max(scratch, -5L);"
        "atom_cmpxchg(scratch, 1L << 40, 1L << 41); atom_or(scratch, 3L); return atom_xchg(scratch, 0L);",
        (1 << 41) + 3,
    ),
    "floats swap atomically": ("__global float *p = (__global float *)scratch; *p = 3; return atomic_xchg(p, half_) + *p * 2;", 4),
    "components go left to right": ("int s = one; int2 v = {next(&s), next(&s)}; return digits((int4)(v, next(&s), s));", 2344),
    "arguments go left to right": ("int s = one; return pair(s, next(&s)) * 100 + mad24(next(&s), 10, next(&s));", 1234),
    "operands go left to right": ("int s = one; return next(&s) * 6 / next(&s) + (next2(&s) - next2(&s) - s).y * 10;", -56),
    "ordered operands keep their conditions": ("int s = 0; while (s < two && next(&s) + s) {} return s > 5 && next(&s) + s || s == 2 ? s : 9;", 2),
    "volatile vectors and structs": ("volatile int4 v = one; volatile Node n; Node m = {3, {{4}}}; n = m; m = n; return digits(v + v.wzyx) + m.inner.a[0];", 2226),
    "an aligned typedef": ("struct { char c; Quad q; } s; return sizeof s;", 32),
    "an enum takes the top bit": ("return (TOP * one > 0) + sizeof(enum Flags);", 5),
    "a case in a loop passes an initialiser": ("int s = 0; switch (one) { case 0: do { int q = 1; s += q; case 1: s += 2; } while (s < 5); } return s;", 5),
    "a launch has three dimensions": ("return get_work_dim();", 3),
    "ids past the third axis": ("return get_global_id(3 * one) + get_global_offset(0);", 0),
}  # fmt: skip


def source():
    """Each trap runs twice: on values read from memory, and on constants, which get folded."""
    lines, calls = [SHARED], []
    for index, (body, _) in enumerate(TRAPS.values()):
        lines.append(f"long read{index}(Cells scratch, int one, int two, int minus, float half_)")
        lines.append(f"{{ {body} }}")
        lines.append(f"long folded{index}(Cells scratch) {{")
        lines.append(f"const int one = 1, two = 2, minus = -1; const float half_ = 0.5f; {body} }}")
        calls.append(f"*out++ = read{index}(scratch, one, one + one, -one, one / 2.0f);")
        calls.append(f"*out++ = folded{index}(scratch);")
    head = "kernel void traps(global long *out, Cells scratch, int one) {"
    return "\n".join([*lines, head, *calls, "}"])
