"""Preprocesses a source as another compiler would, by asking it about the macros that are tested.

A *question* is "defined NAME", or "NAME" for that macro's value.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from devgraph.backend import CompileError

_T = TypeVar("_T")


class OuterMacros:
    """What a compiler predefines under one set of options, learnt as sources ask for it.

    `ask` takes questions and returns their answers. It costs a compile, hence the batch.
    """

    def __init__(self, ask: Callable[[list[str]], list[int]]) -> None:
        self._ask = ask
        self._answers: dict[str, int] = {}

    def expand(self, preprocess: Callable[[Callable[[str], int]], _T]) -> _T:
        """Calls `preprocess(outer)` with 0 for each unknown macro, and again if that was wrong."""
        guessed: set[str] = set()

        def answer(question: str) -> int:
            # Only the compiler's own preprocessor could call __has_builtin and its kin.
            known = 0 if "__has_" in question else self._answers.get(question)
            if known is None:
                guessed.add(question)
            return known or 0

        while True:
            guessed.clear()
            try:
                result = preprocess(answer)
            except CompileError:
                if self._all_zero(sorted(guessed)):
                    raise
            else:
                if self._all_zero(sorted(guessed)):
                    return result

    def _all_zero(self, questions: list[str]) -> bool:
        values = self._ask(questions) if questions else []
        self._answers.update(zip(questions, values, strict=True))
        return not any(values)
