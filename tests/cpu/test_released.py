"""A binary of 0.1.0 is built again from the preprocessed source that it holds."""

import json
import struct

from tests import released

# The two built-in names are what 0.1.0 expanded INFINITY and NAN to.
OPENCL = """
#line 1 "<source>"
typedef struct { char tag ; int shift ; } By ;
kernel __attribute__ ( ( reqd_work_group_size ( 4 , 1 , 1 ) ) )
void reverse ( global int * y , global const int * x , local int * tile , By by ) {
tile [ get_local_id ( 0 ) ] = x [ get_global_id ( 0 ) ] * isinf ( __builtin_infinity ) ;
barrier ( 1 ) ;
y [ get_global_id ( 0 ) ] = tile [ 3 - get_local_id ( 0 ) ]
+ by . shift * isnan ( __builtin_not_a_number ) ;
}
"""


def binary(text, language):
    target = ["x86_64 Linux glibc 2.36", "fpu sse sse2", "1da47161e2986986", ""]
    header = json.dumps({"source": [text, language, "<source>", []], "target": target}).encode()
    image = b"devgraph-cpu" + struct.pack("<IQ", 1, len(header)) + header + b"\x7fELF"
    return released.binary("cpu", language, image)


def test_opencl_c_from_the_first_release_runs(cpu):
    released.check_reverse(cpu, binary(OPENCL, "opencl"))


def test_cuda_from_the_first_release_runs_and_instantiates(cpu):
    released.check_add_and_scale(cpu, binary(released.CUDA, "cuda"))
