"""A run of bytes whose pieces stay where they are, in memory or in files, until it is written."""

from __future__ import annotations

import os
import stat

from fitlink.diagnostics import LinkError, error
from fitlink.files import failure, read_file, show_path
from fitlink.native import host
from fitlink.native.blocks import write_blocks
from fitlink.parameters import Buffer, Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from io import FileIO
    from typing import BinaryIO

CHUNK_SIZE = 1 << 20


class FilePiece:
    """A whole regular file, which must keep its size until it has been copied."""

    def __init__(self, path: str | os.PathLike[str], size: int) -> None:
        self.path = path
        self.size = size

    def __len__(self) -> int:
        return self.size

    def chunks(self) -> Iterator[memoryview]:
        with self._open() as file:
            for start in range(0, self.size, CHUNK_SIZE):
                chunk = memoryview(bytearray(min(CHUNK_SIZE, self.size - start)))
                self._read(file, chunk, start)
                yield chunk

    def copy_to(self, output: BinaryIO) -> None:
        """Copy into a regular file. Holes stay holes."""
        output.flush()
        base = output.tell()
        with self._open() as file:
            for stored in self._stored_ranges(file.fileno()):
                span = range(base + stored.start, base + stored.stop)
                host.reserve(output.fileno(), span.start, len(span))
                write_blocks(output.fileno(), span, lambda to, at: self._read(file, to, at - base))
            if os.fstat(file.fileno()).st_size != self.size:
                raise self._changed()
        output.truncate(output.seek(base + self.size))

    def _read(self, file: FileIO, room: memoryview, start: int) -> None:
        while room:
            try:
                count = host.read_at(file.fileno(), room, start)
            except OSError as cause:
                raise failure("read", self.path, cause) from None
            if not count:
                raise self._changed()
            room, start = room[count:], start + count

    def _stored_ranges(self, descriptor: int) -> list[range]:
        try:
            return list(host.stored_ranges(descriptor, self.size))
        except OSError as cause:
            raise failure("read", self.path, cause) from None

    def _open(self) -> FileIO:
        try:
            return open(self.path, "rb", buffering=0)
        except OSError as cause:
            raise failure("read", self.path, cause) from None

    def _changed(self) -> LinkError:
        return error(
            "input-changed", "its size changed while it was read", place=show_path(self.path)
        )


class Blob:
    paths: list[str | os.PathLike[str]]  # The files that its bytes come from.

    def __init__(self, *parts: Blob | FilePiece | Buffer) -> None:
        self.paths = [path for part in parts if isinstance(part, Blob) for path in part.paths]
        self.pieces: list[FilePiece | Buffer] = []
        for part in parts:
            self.pieces += part.pieces if isinstance(part, Blob) else [part]
        self.size = sum(map(len, self.pieces))

    @classmethod
    def of(cls, source: Source) -> Blob:
        """The bytes of a path, or of anything with the buffer protocol."""
        if isinstance(source, bytes):
            return cls(source)
        if not isinstance(source, str | os.PathLike):
            view = memoryview(source)
            return cls(view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes())
        try:
            status = os.stat(source)
        except OSError as cause:
            raise failure("read", source, cause) from None
        # Pipes and the files of /proc and /sys cannot tell their size before they are read.
        is_large = stat.S_ISREG(status.st_mode) and status.st_size > CHUNK_SIZE
        blob = cls(FilePiece(source, status.st_size) if is_large else read_file(source))
        blob.paths.append(source)
        return blob

    def __bytes__(self) -> bytes:
        return b"".join(
            b"".join(piece.chunks()) if isinstance(piece, FilePiece) else piece
            for piece in self.pieces
        )

    def chunks(self) -> Iterator[Buffer]:
        for piece in self.pieces:
            if isinstance(piece, FilePiece):
                yield from piece.chunks()
            else:
                view = memoryview(piece)
                yield from (view[at : at + CHUNK_SIZE] for at in range(0, len(view), CHUNK_SIZE))

    def write_to(self, output: BinaryIO) -> None:
        # Holes are made by seeking, which a descriptor that appends would ignore.
        descriptor = output.fileno()
        regular = stat.S_ISREG(os.fstat(descriptor).st_mode) and not host.appends(descriptor)
        for piece in self.pieces:
            if regular and isinstance(piece, FilePiece):
                piece.copy_to(output)
            else:
                output.writelines(Blob(piece).chunks())
