"""Keeps loading the pickles that name lazy's modules as they were before they moved to folders."""

import importlib
import sys
from types import ModuleType

from devgraph.lazy.trace import array

_MOVED = {
    "compiler": "transforms.compiling",
    "creation": "ops.creation",
    "custom_calls": "ops.custom_calls",
    "elementwise": "ops.elementwise",
    "evaluation": "transforms.evaluation",
    "fused": "ops.fused",
    "indexing": "ops.indexing",
    "kinds": "ops.kinds",
    "layout": "trace.layout",
    "linalg": "ops.linalg",
    "manipulation": "ops.manipulation",
    "primitives": "ops",
    "reductions": "ops.reductions",
    "rules": "trace.primitive",
}


def register_old_names() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"{__package__}.{old}"] = importlib.import_module(f"{__package__}.{new}")
    old_array = sys.modules[f"{__package__}.array"] = ModuleType(f"{__package__}.array")
    vars(old_array).update(
        Array=array.Array, Op=array.Application, Spec=array.Spec, from_host=array.from_host
    )
