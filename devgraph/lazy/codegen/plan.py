"""What code generation makes: kernels, and an ordered list of their launches."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from devgraph.lazy.codegen import narrow
from devgraph.lazy.codegen.recipe import Recipe, Use
from devgraph.lazy.trace.layout import Layout
from devgraph.lazy.trace.primitive import Type
from devgraph.runtime import Device

_FP64 = "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n"
# A contracted a * b + c rounds once, so its value would depend on what was fused.
_EXACT = "#pragma OPENCL FP_CONTRACT OFF\n"


class Target(NamedTuple):
    """What the shape of the code depends on."""

    loops: bool
    """True on a CPU: each work-item runs its own loops, and there are no barriers."""
    group: int
    """Work-items per group elsewhere. A power of two."""
    max_arguments: int
    float64: bool
    """Whether the device has `double`."""
    languages: tuple[str, ...]
    name: str
    vector_bytes: int = 32

    @staticmethod
    def of(device: Device) -> Target:
        group = 256
        while group > 1 and group * 32 > device.max_local_bytes:
            group //= 2
        # A backend may pass an offset beside each pointer, and reductions add arguments.
        arguments = max(8, min(64, device.max_param_bytes // 16) - 4)
        # Mesa's llvmpipe silently ends a work-item's loops after 65,535 rounds in all.
        loops = device.kind == "cpu" and "llvmpipe" not in device.description
        info = device._core.info
        return Target(
            loops, group, arguments, info.float64, device.languages, device.name, info.vector_bytes
        )


class Launch(NamedTuple):
    kernel: str
    values: tuple[int, ...]
    constants: tuple[int, ...]
    """Arguments that follow the values."""
    grid: int
    block: int


class Bodies(NamedTuple):
    """The plans of the loop or branch that is step number `value`."""

    value: int
    plans: tuple[KernelPlan, ...]


class KernelPlan:
    """Values are numbered as the steps of `recipe` are, with temporaries after them.

    `hot` says that many runs will follow, so that fast code matters more than sharing a kernel.
    The plan of a body puts its kernels into the program of its `parent`.
    """

    def __init__(
        self, recipe: Recipe, target: Target, hot: bool, parent: KernelPlan | None = None
    ) -> None:
        self.recipe = recipe
        self.target = target
        self.hot = hot
        self.types = [step.type for step in recipe.steps]
        self.work: list[Launch | Bodies | int] = []
        """A number is the step of a custom call."""
        self.owners: dict[int, int] = {}
        self.late: set[int] = set()
        self.lent: Mapping[int, int | None] = {}
        """These three are as in `placement`."""
        self.helpers: dict[str, str] = parent.helpers if parent else {}
        self.kernels: dict[str, str] = parent.kernels if parent else {}
        sizes = [use.layout.size for step in recipe.steps for use in step.inputs]
        largest = max(sizes + [type.size for type in self.types], default=0)
        # A CPU addresses with 64 bits anyway; a GPU emulates them.
        self.index = "long" if target.loops or largest >= 2**30 else "int"

    def owner(self, value: int) -> int:
        """The first value that lies in the memory of this one."""
        return self.owners.get(value, value)

    def primitive(self, value: int) -> Hashable:
        """None for a temporary."""
        return self.recipe.steps[value].primitive if value < len(self.recipe.steps) else None

    def launches(self) -> Iterator[Launch]:
        for work in self.work:
            if isinstance(work, Launch):
                yield work
            elif isinstance(work, Bodies):
                for plan in work.plans:
                    yield from plan.launches()

    def dense(self, value: int) -> Use:
        shape, dtype = self.types[value]
        return Use(value, Layout.dense(shape), dtype)

    def temporary(self, type: Type) -> Use:
        self.types.append(type)
        return self.dense(len(self.types) - 1)

    def define(self, stem: str, text: str) -> str:
        """The name of the kernel with these parameters and body. Equal kernels share one."""
        return self.kernels.setdefault(text, f"{stem}_{len(self.kernels)}")

    @property
    def source(self) -> str:
        """Empty when there is no kernel."""
        kernels = [f"__kernel void {name}{text}" for text, name in self.kernels.items()]
        text = "\n".join([*self.helpers.values(), *kernels])
        text = "".join(code for name, code in narrow.ROUNDINGS.items() if name in text) + text
        return text and f"{_FP64 if 'double' in text else ''}{_EXACT}\n{text}"
