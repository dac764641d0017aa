"""The functions that have a meaning only inside a kernel. `calls.py` translates them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from devgraph.backend import StateError

if TYPE_CHECKING:
    from typing import SupportsIndex

    from numpy.typing import DTypeLike, NDArray

    Index = SupportsIndex | tuple[SupportsIndex, ...]


def _outside(name: str) -> StateError:
    return StateError(f"lang.{name} works only in a kernel that is launched on a device")


def global_id(axis: int = 0) -> int:
    """Returns this work-item's place in the launch."""
    raise _outside("global_id")


def local_id(axis: int = 0) -> int:
    """Returns this work-item's place in its group."""
    raise _outside("local_id")


def group_id(axis: int = 0) -> int:
    """Returns the place of this work-item's group in the launch."""
    raise _outside("group_id")


def global_size(axis: int = 0) -> int:
    """Returns the number of work-items in the launch."""
    raise _outside("global_size")


def local_size(axis: int = 0) -> int:
    """Returns the number of work-items in a group."""
    raise _outside("local_size")


def num_groups(axis: int = 0) -> int:
    """Returns the number of groups in the launch."""
    raise _outside("num_groups")


def barrier() -> None:
    """Waits for the whole group, and makes its writes visible to it. All of it must get here."""
    raise _outside("barrier")


def local_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Returns an array that the group shares. Its shape is constant, and its contents undefined."""
    raise _outside("local_array")


def private_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Returns an array for this work-item. Its shape is constant, and its contents undefined."""
    raise _outside("private_array")


def atomic_add(array: NDArray[Any], index: Index, value: Any) -> Any:
    """Adds `value` to `array[index]` in one step, and returns what was there."""
    raise _outside("atomic_add")


def atomic_min(array: NDArray[Any], index: Index, value: Any) -> Any:
    """Lowers `array[index]` to `value` in one step, and returns what was there."""
    raise _outside("atomic_min")


def atomic_max(array: NDArray[Any], index: Index, value: Any) -> Any:
    """Raises `array[index]` to `value` in one step, and returns what was there."""
    raise _outside("atomic_max")


def atomic_cas(array: NDArray[Any], index: Index, expected: Any, value: Any) -> Any:
    """Stores `value` if `array[index]` has the bits of `expected`, and returns what was there."""
    raise _outside("atomic_cas")
