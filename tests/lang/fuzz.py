"""Compares generated kernels with Python, far beyond the tests' seeds.

    python -m tests.lang.fuzz DEVICE [--table] [--seeds FIRST STOP] [--merge] [--check]

With --table, the seeds from 0 up to 48 cover every operator on every pair of kinds, in both of the
kernel's float types. The sources of the kernels that differ are kept.
"""

import argparse
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import devgraph as dg
from devgraph import lang
from devgraph.engine.passes.merging import plans
from devgraph.runtime.merging import form_for
from tests.lang.generating import Program
from tests.lang.tables import Case, all_cases, with_constants

PARTS = 24


def load(source, folder):
    path = folder / "generated.py"
    path.write_text("import math\nimport numpy as np\nfrom devgraph import lang\n" + source.text)
    return lang.kernel(runpy.run_path(str(path))["generated"])


def differences(dev, source, folder, merge=False, check=False):
    """Runs a `Program` or a `Table`, and returns a line for each wrong result."""
    buffers = {name: dev.asarray(array) for name, array in source.arrays.items()}
    b = dg.GraphBuilder(dev)
    b.add_kernel(load(source, folder), *buffers.values(), *source.scalars, size=source.size)
    if merge:
        b.add_memset(dev.empty(source.size), 0)
    # So long a kernel is not worth merging by the usual measure.
    with patch.object(plans, "form_for", lambda info: form_for(info)._replace(small_ns=10**8)):
        graph = b.build(merge=merge)
    if graph.stats.dispatches != 1:
        return [f"it was not merged: {graph.why_not_merged(1)}"]
    graph.check() if check else graph.replay()
    return list(source.differences({name: each.numpy() for name, each in buffers.items()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("device", type=dg.device)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 2 * PARTS))
    for flag in ("--table", "--merge", "--check"):
        parser.add_argument(flag, action="store_true")
    args, failed = parser.parse_args(), False
    for seed in range(*args.seeds):
        real = np.float64 if seed % 2 and args.device._core.info.float64 else np.float32
        if args.table:
            cases = [*filter(Case.is_valid, all_cases(real))][seed // 2 % PARTS :: PARTS]
            source = with_constants(cases, real, seed)
        else:
            source = Program(seed, real, statements=8 if args.check else 20, mergeable=args.merge)
        folder = Path(tempfile.mkdtemp())
        try:
            wrong = differences(args.device, source, folder, args.merge, args.check)
        except (dg.CompileError, dg.KernelError) as error:
            wrong = [str(error)]
        if wrong:
            failed = True
            print(f"Seed {seed}, in {folder}/generated.py:", *wrong, sep="\n  ", flush=True)
        else:
            shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
