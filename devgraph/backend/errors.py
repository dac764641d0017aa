"""Every exception that devgraph raises."""


class Error(Exception):
    """The base of all devgraph errors."""


class UnavailableError(Error):
    """A backend or device is unknown or cannot be opened. The message gives the cure."""


class CompileError(Error):
    """A program does not compile, or a binary does not load."""


class ArgumentError(Error, TypeError, ValueError):
    """A bad argument, name or launch size."""


class RaceError(Error):
    """Two nodes touch the same bytes, one of them writes, and no edge orders them."""


class StateError(Error):
    """An object is closed, spent, or used where it cannot work."""


class UnsupportedError(Error):
    """The backend cannot do what was asked."""


class LimitError(Error):
    """A graph or a source is past devgraph's own limits."""


class FormatError(Error):
    """A stored graph is damaged, or comes from a newer release."""


class DeviceError(Error):
    """The driver failed. The message has the driver's own name for the error."""


class KernelError(Error):
    """A kernel broke its side of the law, or failed an `assert`. The device is still usable."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation does not fit on the device."""


class UpdateRefused(Error):
    """An `Exec` cannot take a change in place. The engine catches it and instantiates again."""


class CleanupWarning(RuntimeWarning):
    """Releasing a resource failed, where there was no caller to raise to."""
