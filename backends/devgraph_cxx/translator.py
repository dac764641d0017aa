"""Whole programs."""

from __future__ import annotations

from devgraph.backend import Source
from devgraph_cxx.output import Target, Translation


def translate(source: Source, target: Target) -> Translation:
    """Translates OpenCL C, or raises `CompileError` at the user's line."""
    raise NotImplementedError
