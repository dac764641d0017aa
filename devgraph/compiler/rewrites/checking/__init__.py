"""Rewrites a kernel so that it reports its own faults, and makes no bad access.

Each pointer becomes the start of an object, a byte offset and bounds (`pointers.py`). Each access
is tested first (`accesses.py`), and a fault goes into the ledger (`ledger.py`). A read that was not
made gives zero, and the work-item goes on, so that it still meets its group at the next barrier.
`loops.py` ends the loops that would then never end.
"""

from devgraph.compiler.rewrites.checking.functions import CheckedUnit, with_checks
from devgraph.compiler.rewrites.checking.pointers import Unfollowable

__all__ = ["CheckedUnit", "Unfollowable", "with_checks"]
