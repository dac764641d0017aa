"""The steps of a translation."""

from __future__ import annotations

import re

from devgraph.backend import Source
from devgraph.compiler.output import Target, Translation
from devgraph.compiler.read.macros import predefined
from devgraph.compiler.read.preprocessor import compiler_options, preprocess
from devgraph.compiler.read.tokens import error_at, too_deep


def translate(source: Source, target: Target) -> Translation:
    """Translates OpenCL C, or raises `CompileError` at the user's line."""
    # The opencl backend needs only the preprocessor, and should not pay to import the parser.
    from devgraph.compiler.programs import Program

    expanded = preprocess(source, predefined(compiler_options(source)))
    tokens, contract = [], True
    for token in expanded:
        if token.kind != "pragma":
            tokens.append(token)
        elif re.match(r"#pragma\s+pack\b", token.text):
            raise error_at(token, "#pragma pack is not supported: use __attribute__((packed))")
        elif token.text.split()[-2:] == ["FP_CONTRACT", "OFF"]:
            contract = False
    program = Program(source, tokens, target, set())
    try:
        barriers = program.parse()
        if any(s.name in barriers for s in program.called_early):
            # A call came before the definition that shows it to reach a barrier.
            program = Program(source, tokens, target, barriers)
            program.parse()
        return program.translation(contract, expanded)
    except RecursionError:
        raise too_deep(program.previous) from None
