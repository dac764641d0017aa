"""The ZIP archive around a stored graph: writing it atomically, and reading it warily."""

from __future__ import annotations

import io
import json
import os
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from devgraph.backend import ArgumentError, Error, FormatError, LimitError
from devgraph.runtime.layout import describe
from devgraph.runtime.messages import using_file

VERSION = 1
MANIFEST, STEPS, BUFFERS, VARIABLES = "manifest.json", "graph.jsonl", "buffers", "variables"
DESCRIPTION, DRAWING = "description.txt", "graph.dot"
CHUNK_BYTES = 4 << 20
MAX_LINE_BYTES = 16 << 20

_FORMAT = "devgraph graph"
_MAX_MANIFEST_BYTES = 2 << 20
# Another program may have compressed a small archive's members. This is the most that can save.
_MAX_SAVED_BYTES = 16 << 20
_END_MARK, _END_BYTES = b"PK\x05\x06", 22
# What the libraries, and our own code, raise on data that they do not expect.
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, struct.error, ArithmeticError, AssertionError, AttributeError,
    EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError,
)  # fmt: skip


def as_path(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"expected a file's path, got {describe(path)}")
    return os.fsdecode(path)


class _Zip(zipfile.ZipFile):
    """Never owns its file, and so does without a finaliser, in which Ctrl-C would be lost."""

    __del__ = tuple  # type: ignore[assignment]


class Writer:
    """Only one member can be open at a time, so `add` keeps its bytes until the end."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._waiting: dict[bytes, str] = {}

    def open(self, name: str, nbytes: int = 0) -> IO[bytes]:
        info = zipfile.ZipInfo(name)  # It has a fixed date, so equal graphs give equal files.
        info.file_size, info.external_attr = nbytes, 0o644 << 16
        return self._archive.open(info, "w")

    def put(self, name: str, data: bytes) -> None:
        with self.open(name, len(data)) as member:
            member.write(data)

    def add(self, kind: str, data: bytes | str) -> str:
        """Returns the name of the member that will hold `data`."""
        data = data.encode(errors="surrogatepass") if isinstance(data, str) else data
        return self._waiting.setdefault(data, f"{kind}-{len(self._waiting)}")

    def finish(self) -> None:
        for data, name in self._waiting.items():
            self.put(name, data)
        members = {each.filename: [each.file_size, each.CRC] for each in self._archive.infolist()}
        manifest = json.dumps({"format": _FORMAT, "version": VERSION, "members": members}).encode()
        if len(manifest) > _MAX_MANIFEST_BYTES:
            raise LimitError(f"the graph has too many sources and binaries: {len(members):,}")
        self.put(MANIFEST, manifest)
        self._archive.close()


@contextmanager
def writing(path: str) -> Iterator[Writer]:
    """Writes a draft beside the file, which takes the file's place only once it is on the disk."""
    with using_file("write", path):
        target = os.path.realpath(path)
        if path.endswith(os.sep) or (os.path.exists(target) and not os.path.isfile(target)):
            raise ValueError("it is a folder or a device")
        draft = os.path.join(os.path.dirname(target), f".devgraph-{os.urandom(8).hex()}.draft")
        try:
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                # Closing an unfinished archive could raise an error in place of an interrupt.
                yield (writer := Writer(_Zip(file, "w")))
                writer.finish()
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise


class _Bounded(io.BufferedReader):
    """`zipfile` reads the whole list of members in one call, and makes an object of each."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > 2 * CHUNK_BYTES:
            raise ValueError("its list of members is too long")
        return super().read(size)


class Reader:
    """An archive whose members have the sizes and the checksums that its manifest lists.

    `zipfile` compares a member with its checksum when the last byte is read. So all are read here
    before anything uses them, but for `BUFFERS`, which is large and holds no code.
    """

    def __init__(self, file: IO[bytes], path: str, opened: ExitStack) -> None:
        self._opened = opened
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _END_BYTES, 0))
        if not file.read(_END_BYTES).startswith(_END_MARK):
            raise ValueError("it does not end as a ZIP archive does")
        self._archive = _Zip(file)
        listed = self._archive.infolist()
        if min(each.header_offset for each in listed):
            raise ValueError("it does not start as a ZIP archive does")
        if (
            any(each.compress_type not in (0, zipfile.ZIP_DEFLATED) for each in listed)
            or sum(each.file_size for each in listed) > size + _MAX_SAVED_BYTES
        ):
            raise ValueError("its members are compressed, or claim more bytes than it has")
        self.sizes = {each.filename: each.file_size for each in listed}
        if self.sizes.get(MANIFEST, _MAX_MANIFEST_BYTES + 1) > _MAX_MANIFEST_BYTES:
            raise ValueError(f"its {MANIFEST} is missing or too large")
        members = _members(json.loads(self.read(MANIFEST)), path)
        found = {each.filename: [each.file_size, each.CRC] for each in listed}
        if len(listed) != len(members) + 1 or found != {**members, MANIFEST: found[MANIFEST]}:
            raise ValueError("its members are not those that its manifest lists")
        for name in members.keys() - {BUFFERS}:
            self.verify(name)

    def open(self, name: str) -> IO[bytes]:
        """The member is closed when reading ends, and never left to its finaliser."""
        return self._opened.enter_context(self._archive.open(name))

    def chunks(self, name: str) -> Iterator[bytes]:
        with self._archive.open(name) as member:
            yield from iter(lambda: member.read(CHUNK_BYTES), b"")

    def verify(self, name: str) -> None:
        if sum(map(len, self.chunks(name))) != self.sizes[name]:
            raise ValueError(f"its member {name} is cut short")

    def read(self, name: str) -> bytes:
        return b"".join(self.chunks(name))

    def text(self, name: str) -> str:
        return self.read(name).decode(errors="surrogatepass")


def _members(manifest: Any, path: str) -> dict[str, Any]:
    match manifest:
        case {"format": kind, "version": int(version)} if kind == _FORMAT and version > VERSION:
            raise FormatError(
                f"{path} comes from a newer release: it has format version {describe(version)}, "
                f"and this devgraph reads up to {VERSION}; upgrade devgraph"
            )
        case {"format": kind, "version": 1, "members": dict(members)} if kind == _FORMAT:
            return members
    raise ValueError("its manifest is not that of a graph")


@contextmanager
def reading(path: str) -> Iterator[Reader]:
    """Whatever stumbles over the file's contents inside `with` becomes a `FormatError`."""
    with using_file("read", path):
        if stat.S_ISFIFO(os.stat(path).st_mode):
            raise ValueError("it is a pipe, and an archive must be read from its end")
        file = _Bounded(io.FileIO(path))
    with file, ExitStack() as opened:
        try:
            yield Reader(file, path, opened)
        except (Error, BrokenPipeError):
            raise
        except _DAMAGE as error:
            why = error if isinstance(error, ValueError | zipfile.BadZipFile) else repr(error)
            raise FormatError(
                f"{path} is damaged, or is not a stored graph: {why!s:.300}"
            ) from error
