"""Preprocesses with the system's C++ compiler, on a machine that has no pcpp."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from devgraph.backend import CompileError
from devgraph.compiler.locations import line_marker
from devgraph.compiler.read.tokens import Token, tokenize

_OPTIONS = ("-E", "-xc", "-std=c99", "-undef", "-nostdinc", "-w", "-fno-show-column")
_MARKER = re.compile(r'# (\d+) "(.*)"[ \d]*')
_SECONDS = 10


def expand(
    text: str,
    name: str,
    macros: Mapping[str, str],
    folders: Sequence[str],
    ignored: Collection[str],
) -> list[Token]:
    defines = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
    text = defines + line_marker(Token("", "", name, 1)) + text
    with tempfile.TemporaryDirectory() as scratch:
        for header in ignored:
            Path(scratch, header).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, header).touch()
        path = Path(scratch, "<source>")
        path.write_text(text, "utf-8", "replace")
        includes = [f"-I{folder}" for folder in (scratch, *folders)]
        command = [*shlex.split(os.environ.get("CXX") or "c++"), *_OPTIONS, *includes, str(path)]
        try:
            done = subprocess.run(command, capture_output=True, timeout=_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CompileError(f"cannot preprocess {name} ({error}); pip install pcpp") from None
    if done.returncode:
        raise CompileError(done.stderr.decode(errors="replace").strip())
    return _read(done.stdout.decode(errors="replace"), name)


def _read(output: str, file: str) -> list[Token]:
    tokens, number = [], 1
    for line in output.split("\n"):
        if marker := _MARKER.fullmatch(line):
            number, file = int(marker[1]) - 1, marker[2]
        elif line.startswith("#pragma"):
            tokens.append(Token("pragma", line, file, number))
        else:
            tokens += tokenize(line, file, number)
        number += 1
    return tokens
