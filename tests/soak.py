"""Patches, replays, builds and drops graphs from many threads on each device, for a long time.

The graphs have loops, branches, Python kernels, and host and external steps that sometimes raise.
Some are merged, and some are saved and loaded. Lazy arrays are left to the cycle collector, and for
the first half of the run the main thread is interrupted at random moments. Every result is held to
a NumPy model, and memory and handles must stay flat.

With no device named, each stand-in driver that is installed runs beside the real devices, in a
process of its own, and its calls fail at random. Under tests/drivers/run, only that stand-in does.
"""

import argparse
import faulthandler
import gc
import random
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from operator import call
from pathlib import Path

import devgraph as dg

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.drivers import control, launch
from tests.soak_graphs import SOURCE
from tests.soak_interrupts import Interrupter
from tests.soak_levels import COLUMNS, INTERRUPTED_ROUNDS, ROUNDS, SECONDS_TO_SETTLE, growth, levels
from tests.soak_work import Common, Worker

# For this share of each round, the main thread works alone. Beside other threads, it is nearly
# always interrupted at a place where it has let go of the GIL.
ALONE = 0.25

# Releases are left out: one that fails is a leak by definition.
FAILING = {
    "cuda": "cuMemAlloc cuMemHostAlloc cuEventCreate cuEventRecord cuMemcpyAsync cuMemcpyHtoDAsync"
    " cuMemcpyDtoHAsync cuMemcpyPeerAsync cuMemsetD32Async cuStreamWaitEvent cuLaunchKernel"
    " cuModuleLoadDataEx cuModuleGetFunction cuGraphCreate cuGraphAddKernelNode"
    " cuGraphAddMemcpyNode cuGraphAddMemsetNode cuGraphInstantiateWithFlags cuGraphUpload"
    " cuGraphLaunch cuGraphNodeSetEnabled cuGraphExecKernelNodeSetParams cuGraphAddNode"
    " cuGraphConditionalHandleCreate",
    "hip": "hipMalloc hipHostMalloc hipEventCreateWithFlags hipEventRecord hipMemcpyAsync"
    " hipMemcpyPeerAsync hipMemsetD32Async hipStreamWaitEvent hipModuleLaunchKernel"
    " hipModuleLoadData hipModuleGetFunction hipGraphCreate hipGraphAddKernelNode"
    " hipGraphAddMemcpyNode1D hipGraphAddMemsetNode hipGraphInstantiateWithFlags hipGraphUpload"
    " hipGraphLaunch hipGraphExecKernelNodeSetParams",
}
REFUSING = {
    "cuda": "cuGraphExecMemcpyNodeSetParams cuGraphExecMemsetNodeSetParams",
    "hip": "hipGraphExecMemcpyNodeSetParams1D hipGraphExecMemsetNodeSetParams",
}


@contextmanager
def injected_errors(rate):
    with ExitStack() as stack:
        if driver := control.active():
            for calls, status in (
                (FAILING, control.OUT_OF_MEMORY),
                (REFUSING, control.INVALID_VALUE),
            ):
                names = calls[driver.vendor].split()
                stack.enter_context(driver.failing_randomly(names, rate, status))
        yield


def run_round(commons, options, number, faults, main_risk):
    """Returns what the threads did. The main thread is one of them, and takes every device."""
    driver, counts = control.active(), []
    devices, seconds = [common.device for common in commons], options.seconds / ROUNDS
    injected = driver and options.rate and any(driver.vendor in d.name for d in devices)
    expected = (dg.DeviceError, dg.OutOfMemoryError) if injected else ()

    def work(own, seed, end, risk=call):
        try:
            workers = [Worker(common, devices, seed, expected, risk) for common in own]
            while time.monotonic() < end and not faults:
                for worker in workers:
                    worker.act()
            for worker in workers:
                worker.check()
                counts.append(worker.counts)
        except Exception:
            faults.append(f"In the thread with seed {seed}:\n{traceback.format_exc()}")

    start = time.monotonic()
    threads = [
        threading.Thread(
            target=work,
            args=([common], f"{options.seed}/{number}/{i}/{j}", start + seconds * (1 - ALONE)),
            daemon=True,
        )
        for i, common in enumerate(commons)
        for j in range(options.threads)
    ]
    # If a lock is never released, this prints where each thread waits and ends the process.
    faulthandler.dump_traceback_later(seconds + 120, exit=True)
    with injected_errors(options.rate):
        for thread in threads:
            thread.start()
        work(commons, f"{options.seed}/{number}/main", start + seconds, main_risk)
        for thread in threads:
            thread.join()
    faulthandler.cancel_dump_traceback_later()
    return sum(counts, Counter())


def warm_up(commons, seconds):
    """Compiles the lazy arrays' kernels, which would take up the whole of a short run."""
    for common in commons:
        worker = Worker(common, [common.device], 0)
        if seconds >= SECONDS_TO_SETTLE:
            # No cache has this source. A compiler that was first loaded late would pass for a leak.
            source = SOURCE.replace("+ salt", f"+ {time.time_ns() % 2**31}")
            stir, row = common.device.compile(source)["stir"], common.parked[0]
            common.device.launch(stir, row, row, 0, 1, grid=1, block=1)
        for action in [*worker.weights] * 8:
            action()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", metavar="DEVICE", help="default: all")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--threads", type=int, default=8, help="for each device")
    parser.add_argument("--rate", type=float, default=0.003, help="of a stand-in's calls that fail")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def soak(options):
    """Returns what went wrong, if anything."""
    driver, faults, history = control.active(), [], []
    warnings.simplefilter("error", dg.CleanupWarning)
    sys.unraisablehook = lambda lost: faults.append(f"in a finaliser: {lost.exc_value!r}")
    devices = [dg.device(name) for name in options.devices]
    devices = devices or list(dg.devices(driver.vendor) if driver else dg.devices())
    if not devices:
        return "no device is available"
    commons = [Common(device, random.Random(options.seed)) for device in devices]
    warm_up(commons, options.seconds)
    gc.set_threshold(100, 3, 3)
    interrupter, done = Interrupter(options.seed), Counter()
    print(f"{options.threads} threads on each of", *(device.name for device in devices))
    print("round", *(f"{title:>11}" for title in ("replays", "interrupts", *COLUMNS.values())))
    for number in range(1, ROUNDS + 1):
        risk = interrupter if number <= INTERRUPTED_ROUNDS else call
        done += run_round(commons, options, number, faults, risk)
        if faults:
            break
        history.append(now := levels(commons))
        row = done["replay"], interrupter.places.total(), *(now[name] for name in COLUMNS)
        print(f"{number:5}", *(f"{value:11,}" for value in row), flush=True)
        if now["update_bytes"] > 256 << 20:
            faults.append(f"updates have leaked {now['update_bytes']:,} bytes")
    else:
        faults += growth(history, interrupter.places.total(), options.seconds)
    print(*(f"{name.replace('_', ' ')}: {n:,}" for name, n in sorted(done.items())), sep="; ")
    print(f"The interrupts came at {len(interrupter.places):,} different lines.")
    print(f"The cycle collector ran {sum(gen['collections'] for gen in gc.get_stats()):,} times.")
    if driver:
        faults += driver.violations()
        print(f"{driver.injected():,} driver errors were injected.")
    if faults:
        return "\n".join(["FAILED", *faults[:8]])
    print("Every result was right, and memory and handles stayed flat.")


def start_on_stand_ins(stack):
    children = {}
    for vendor in FAILING:
        if reason := launch.missing(vendor):
            print(f"The {vendor} stand-in is left out: {reason}")
            continue
        output = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command, env = [sys.executable, *sys.argv], launch.environment(vendor)
        child = subprocess.Popen(command, env=env, stdout=output, stderr=output)
        stack.callback(child.kill)
        children[vendor] = child, output
    return children


def main():
    options = parse_options()
    with ExitStack() as stack:
        children = {} if options.devices or control.active() else start_on_stand_ins(stack)
        failures = [soak(options)]
        for vendor, (child, output) in children.items():
            if status := child.wait():
                failures.append(f"The {vendor} stand-in's run ended with status {status}.")
            output.seek(0)
            print(f"\nOn the {vendor} stand-in:\n{output.read()}", end="")
    return "\n".join(filter(None, failures)) or None


if __name__ == "__main__":
    sys.exit(main())
