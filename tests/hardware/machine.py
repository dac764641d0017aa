"""Prints the commit, the versions, the card and its driver, and fails if the tests cannot run.

tests/hardware/run starts this, with the folder of the checkout.
"""

import os
import platform
import re
import subprocess
import sys
import time
from importlib import metadata, util

PACKAGES = re.compile(r"numpy|pytest|ml.dtypes|torch|triton|cupy.*|cuda.*|nvidia.cuda.nvrtc.*")
# Machines that are set up for PyTorch seldom have pcpp, and most kernels need it.
NO_PCPP = """pcpp is missing. Install it, or bring it from a machine that has a network:
    pip download --no-deps -c constraints.txt -d build/wheels pcpp"""


def answer(*command):
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return f"unknown, since {command[0]} gave no answer"


def main(checkout):
    print("Date:", time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()))
    print("Commit:", answer("git", "-C", checkout, "describe", "--always", "--dirty").strip())
    print(f"Host: {platform.platform()}, {len(os.sched_getaffinity(0))} cores")
    found = {f"{each.name} {each.version}" for each in metadata.distributions()}
    packages = sorted(each for each in found if PACKAGES.fullmatch(each.split()[0]))
    print(f"Python {platform.python_version()}", *packages, sep=", ")
    fields = "--query-gpu=name,driver_version,memory.total,compute_mode"
    print("Card and driver:", answer("nvidia-smi", fields, "--format=csv,noheader").strip())
    if not util.find_spec("pcpp"):
        sys.exit(NO_PCPP)

    import devgraph as dg

    status = dg.backends()["cuda"]
    if not status.available:
        sys.exit(f"There is no usable NVIDIA GPU: {status.reason}")
    for device in dg.devices("cuda"):
        print(device.name, device.description)


if __name__ == "__main__":
    main(sys.argv[1])
