"""Reading host data and other libraries' tensors, with errors that name the cause."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from devgraph.backend import ArgumentError, OutOfMemoryError
from devgraph.lazy.trace.dtypes import DType, as_dtype, bfloat16, is_bfloat16
from devgraph.runtime import Buffer, Device, dlpack
from devgraph.runtime import device as default_device
from devgraph.runtime.buffer import wrap
from devgraph.runtime.messages import refusal
from devgraph.runtime.sharing import borrowing

_HOST = (1, 3, 11)
"""DLPack's device types for host memory: plain, and pinned by CUDA or by ROCm."""


def host_array(data: object, dtype: DType | None, own: bool) -> NDArray[Any]:
    """`data` in C order and a supported dtype. With `own` it shares no memory with `data`."""
    failure = f"asarray: cannot convert this {type(data).__name__}"
    try:
        array = np.array(data, dtype, order="C") if own else np.asarray(data, dtype, order="C")
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise refusal(error, f"{failure}: {error}") from None
    except MemoryError:
        raise OutOfMemoryError(f"{failure}: it does not fit in host memory") from None
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return array.astype(as_dtype(native), copy=False)


def is_tensor(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def only_dlpack(kind: type) -> bool:
    """Whether `kind` is a class of tensors that `np.asarray` cannot read."""
    return hasattr(kind, "__dlpack__") and not hasattr(kind, "__array__")


class Tensor:
    """Another library's tensor. It passes DLPack calls on, with bfloat16 disguised as uint16.

    NumPy neither exports nor imports bfloat16, so the methods put that dtype back afterwards.
    """

    def __init__(self, producer: Any) -> None:
        self._disguised = isinstance(producer, np.ndarray) and is_bfloat16(producer.dtype)
        self._producer = producer.view(np.uint16) if self._disguised else producer

    def __dlpack__(self, **options: object) -> Any:
        borrowing.check_not_negated(self._producer)
        capsule = self._producer.__dlpack__(**options)
        tensor, _ = dlpack.open_capsule(capsule)
        if (tensor.code, tensor.bits) == (dlpack.BFLOAT, 16):
            tensor.code, self._disguised = dlpack.UNSIGNED, True
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        if not hasattr(self._producer, "__dlpack_device__"):
            return _HOST[0], 0  # NumPy refuses the capsule if that is not so.
        with borrowing.blaming_the_producer():
            kind, index = self._producer.__dlpack_device__()
            return int(kind), int(index)

    @property
    def on_host(self) -> bool:
        return self.__dlpack_device__()[0] in _HOST

    def host_view(self) -> NDArray[Any]:
        """A NumPy array over the memory of a host tensor, with any strides."""
        with borrowing.blaming_the_producer():
            array = np.from_dlpack(self)
        return array.view(bfloat16()) if self._disguised else array

    def borrowed(self, device: Device | None) -> Buffer:
        """A buffer over the memory of a contiguous tensor, which lazy arrays never write to."""
        device = device or default_device()
        found = borrowing.borrow(device._core.queue, self, read_only_too=True)
        return wrap(device, *(found._replace(dtype=bfloat16()) if self._disguised else found))

    def data(self, device: Device | None) -> NDArray[Any] | Buffer:
        """The elements on the host, or in a buffer if they already lie on `device`."""
        if not hasattr(self._producer, "__array__"):
            return self.host_view() if self.on_host else self.borrowed(device)
        if self._lies_on(device):
            return self.borrowed(device)
        # A library's own conversion knows more dtypes and devices than NumPy's DLPack does.
        with borrowing.blaming_the_producer():
            try:
                return np.asarray(self._producer)
            except TypeError:  # PyTorch's does not know bfloat16.
                if not self.on_host:
                    raise
        return self.host_view()

    def can_be_shared(self, device: Device | None) -> bool:
        shares_host = (device or default_device())._core.info.dlpack == (_HOST[0], 0)
        return self._lies_on(device) or (shares_host and self.on_host)

    def _lies_on(self, device: Device | None) -> bool:
        try:
            place = self.__dlpack_device__()
        except ArgumentError:
            return False  # A tensor that is spread over several devices names none.
        return place[0] not in _HOST and place == (device or default_device())._core.info.dlpack
