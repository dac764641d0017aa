"""Runs docs/examples/llama.py with the given arguments, and prints the peak of its memory in bytes.

With no arguments it only imports what the example imports. llama.py starts this.
"""

import re
import runpy
import sys
from pathlib import Path

import jinja2.sandbox  # noqa: F401
import ml_dtypes  # noqa: F401
import safetensors  # noqa: F401
import tokenizers  # noqa: F401
from huggingface_hub import hf_hub_download, snapshot_download  # noqa: F401

if __name__ == "__main__":
    example = Path(__file__).parents[2] / "docs/examples/llama.py"
    runpy.run_path(str(example), run_name="__main__" if sys.argv[1:] else None)
    print(1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
