"""A bounded, private folder of disposable entries. No failure of it reaches the caller."""

from __future__ import annotations

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

_SUFFIX = ".entry"
_DIGEST_BYTES = 32


def _default_folder() -> Path:
    if chosen := os.environ.get("DEVGRAPH_CACHE_DIR"):
        return Path(chosen)
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "devgraph")


class DiskCache:
    """Bytes by key, in `$DEVGRAPH_CACHE_DIR` or the user's cache folder.

    Entries hold machine code, so a folder that someone else can write to is not used.
    The entries used longest ago go first.
    """

    def __init__(self, folder: Path | None = None, max_bytes: int = 256 << 20) -> None:
        self._folder = folder or _default_folder()
        self._max_bytes = max_bytes

    def get(self, key: str) -> bytes | None:
        """Returns what `put` stored, or None if it is missing or damaged."""
        try:
            path = self._path(key)
            entry = path.read_bytes()
        except OSError:
            return None
        data = entry[_DIGEST_BYTES:]
        if entry[:_DIGEST_BYTES] != _digest(path, data):
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def put(self, key: str, data: bytes) -> None:
        """Stores an entry atomically, if the folder allows it."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = self._path(key)
            # A draft has the same suffix, so one that a killed process left is trimmed in time.
            draft = path.with_name(f"draft-{os.urandom(8).hex()}{_SUFFIX}")
            try:
                with open(draft, "xb", opener=lambda at, flags: os.open(at, flags, 0o600)) as file:
                    file.write(_digest(path, data) + data)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            self._trim()

    def _path(self, key: str) -> Path:
        status = self._folder.stat()
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            raise PermissionError(f"{self._folder} is not private")
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
        return self._folder / (name + _SUFFIX)

    def _trim(self) -> None:
        entries = []
        for entry in os.scandir(self._folder):
            if entry.name.endswith(_SUFFIX):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    entries.append((status.st_mtime_ns, status.st_size, entry.path))
        excess = sum(size for _, size, _ in entries) - self._max_bytes
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= size


def _digest(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()
