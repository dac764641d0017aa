"""Preprocesses a source as the driver would, by asking it about the macros that conditions test."""

from __future__ import annotations

from collections.abc import Collection

from devgraph.backend import CompileError, Source
from devgraph_cxx import Token, preprocess
from devgraph_opencl.programs import Program, question_kernel
from devgraph_opencl.queues import Queue


class DriverMacros:
    """What a driver predefines under one set of options, learnt a few names at a time.

    Outside conditions its macros stay as they are, and the driver expands them itself.
    """

    def __init__(self, queue: Queue, options: tuple[str, ...]) -> None:
        self._queue = queue
        self._options = options
        # None for a name that is undefined, and the name itself until its value is needed.
        self._known: dict[str, str | None] = {}

    def preprocess(self, source: Source) -> list[Token]:
        while True:
            known = dict(self._known)
            tested: set[str] = set()
            predefined = {name: value for name, value in known.items() if value is not None}
            try:
                tokens = preprocess(source, predefined, tested=tested)
            except CompileError:
                if not self._learn(tested, known):
                    raise
            else:
                if not self._learn(tested, known):
                    return tokens

    def _learn(self, tested: Collection[str], known: dict[str, str | None]) -> bool:
        """Returns whether a pass that assumed `known` must be done again."""
        new = sorted(name for name in tested if name not in known)
        valued = sorted(name for name in tested if known.get(name) == name)
        if not new and not valued:
            return False
        text = "".join(
            f"#ifdef {name}\n{question_kernel(index, '1, 1, 1')}#endif\n"
            for index, name in enumerate(new)
        )
        for index, name in enumerate(valued, len(new)):
            parts = (f"1 + ((long)({name}) >> {shift} & 0x3fffff)" for shift in (0, 22, 44))
            text += question_kernel(index, ", ".join(parts))
        text += question_kernel(len(new) + len(valued), "1, 1, 1")

        program = Program(self._queue, text, self._options)
        try:
            answers = [program.answer(index) for index in range(len(new) + len(valued))]
        finally:
            program.close()
        for name, answer in zip(new + valued, answers, strict=True):
            if name in valued:
                low, middle, high = (part - 1 for part in answer)
                value = (low | middle << 22 | high << 44) - (high >> 21 << 66)
                self._known[name] = str(value) if value >= 0 else f"({value})"
            else:
                self._known[name] = name if any(answer) else None
        return any(map(any, answers))
