"""What `printf` has written by the time that a wait returns."""

import ctypes

import numpy as np
import pytest

from devgraph.backend import Source
from devgraph.compiler.analyses.footprints import find_footprints
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.opencl import write_opencl

PRINTS = r"""
kernel void prints(global int *out, global const float *x) {
    int i = get_global_id(0), n = 1;
    if (i != 2) return;
    float4 v = vload4(0, x);
    out[0] = printf("plain 100%% é\n");
    printf("%d|%5u|%-4x|%c|%s|%+.2f|%e\n", get_global_id(0), -n, 255, 'a', "text", x[1], 1e10);
    printf("%ld %llu %hhd %hu %#o\n", -(1L << 40), ULONG_MAX, 200 + n, -n, 8);
    printf("%.1v4hlf %v2hhd %#v3hx %v2ld %v2f\n", v, (char2)(-1, 2), (short3)(-1, 2, 3),
           (long2)(1L << 40), v.zw);
    printf("%d %d\n", n++, n++, n++);
    printf("%v16hhu %v16hhu %v2hhu %d\n", (uchar16)1, (uchar16)2, (uchar2)3, n);
    HALVES;
}
"""
PRINTED = f"""plain 100% é
2|4294967295|ff  |a|text|+1.50|1.000000e+10
-1099511627776 18446744073709551615 -55 65535 010
0.0,1.5,3.0,4.5 -1,2 0xffff,0x2,0x3 1099511627776,1099511627776 3.000000,4.500000
1 2
{",".join("1" * 16)} {",".join("2" * 16)} 3,3 4
"""
HALVES = r'printf("%g %v2hg\n", (half)x[1], convert_half2(v.zw))'


def printed(device, text, capfd):
    out, x = device.asarray(np.int32([7])), device.asarray(np.float32([0, 1.5, 3, 4.5]))
    device.launch(device.compile(text)["prints"], out, x, grid=2, block=2)
    assert out.numpy() == 0
    if not device.name.startswith("cpu"):
        # A vendor's driver may leave its output in the C library's buffer.
        ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out


def test_printf_has_opencl_formats(translated, capfd):
    assert printed(translated, PRINTS.replace("HALVES", HALVES), capfd) == PRINTED + "1.5 3,4.5\n"


@pytest.mark.slow
def test_printf_is_written_back_as_a_driver_takes_it(device, capfd):
    text = write_opencl(read_unit(Source(PRINTS, defines={"HALVES": ""})))
    assert printed(device, text, capfd) == PRINTED


def test_a_printed_string_is_read():
    unit = read_unit(Source('kernel void k(global char *s) { printf("%s", s + 1); }'))
    found = find_footprints(unit, unit.kernels[0])
    (footprint,) = found.buffers.values()
    assert (footprint.touches, footprint.reads, footprint.writes) == (None, True, False)
    assert not found.stray
