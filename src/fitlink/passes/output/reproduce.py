"""Saying what a link read: as a rule for `make`, or as an archive that repeats the link."""

from __future__ import annotations

import io
import os
import re
import tarfile
from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError, error, show
from fitlink.files import is_file, read_file, under_root
from fitlink.model.options.arguments import each_option
from fitlink.passes.output.destinations import check_destinations
from fitlink.version import BANNER

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

    from fitlink.files import Buffer
    from fitlink.model.options import Options
    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.search_paths import Finder

ROOT = b"root"
# The fields of `Options` that name a file to write, beside the output. A replay writes none.
SIDE_FILES = (
    *("reproduce", "dependency_file", "map", "reports", "why_extract"),
    *("far_script", "out_implib", "extra_outputs"),
)
# The response files that gcc and clang make for one link, and then delete.
TEMPORARY = re.compile(rb"/(cc[A-Za-z0-9]{6}|response-[0-9a-f]{6}\.txt)$")


def write_manifests(finder: Finder, outcome: Outcome) -> None:
    if finder.options.reproduce:
        _write_reproducer(finder, outcome)
    if finder.options.dependency_file:
        outcome.outputs.write(finder.options.dependency_file, _dependencies(finder))


def reproduce_failure(finder: Finder, outcome: Outcome, failure: Exception) -> None:
    """If the archive cannot be written, that is reported after the link's own errors."""
    try:
        check_destinations(outcome)
        _write_reproducer(finder, outcome)
    except LinkError as late:
        if isinstance(failure, LinkError) and str(late) != str(failure):
            raise LinkError(*failure.diagnostics, *late.diagnostics) from None


def _read_directly(options: Options) -> dict[bytes, bytes]:
    """The files that the finder does not open, by their options."""
    paths = {b"--plan": options.plan, b"--in-implib": options.in_implib}
    return {option: path for option, path in paths.items() if isinstance(path, bytes)}


def _dependencies(finder: Finder) -> bytes:
    """Each input gets an empty rule too, so that `make` carries on when one has been removed."""
    options = finder.options
    others = _read_directly(options).values()
    lasting = [each for each in options.response_files if not TEMPORARY.search(each)]
    read = dict.fromkeys([*lasting, *finder.sources, *others])
    names = [_for_make(each) for each in read if is_file(finder.located(each))]
    rule = b" \\\n  ".join([_as_target(_for_make(options.output or b"a.out")), *names])
    return b"\n\n".join([rule, *map(_as_target, names)]) + b"\n"


def _as_target(name: bytes) -> bytes:
    """A percent sign makes a pattern only before the colon. After it, a backslash would stay."""
    return re.sub(rb"(\\*)%", rb"\1\1\\%", name) + b":"


def _for_make(path: bytes) -> bytes:
    if re.search(rb"[\n\r;|=]", path):
        raise error("bad-option", "make cannot spell this path", place=show(path))
    drive = path[:2] if os.path.splitdrive(path)[0].endswith(b":") else b""  # It has no escape.
    rest = re.sub(rb"(\\*)([ \t#:])", rb"\1\1\\\2", path.removeprefix(drive))
    return drive + rest.replace(b"$", b"$$")


def _write_reproducer(finder: Finder, outcome: Outcome) -> None:
    path = finder.options.reproduce or b""
    stem = os.path.basename(path).removesuffix(b".tar")

    def store(file: BinaryIO) -> None:
        with tarfile.open(fileobj=file, mode="w|") as archive:
            for name, data in dict(_contents(finder)).items():
                entry = tarfile.TarInfo(os.fsdecode(stem + b"/" + name))
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))

    outcome.outputs.write(path, store)


def _contents(finder: Finder) -> Iterator[tuple[bytes, Buffer]]:
    options, here = finder.options, os.getcwdb()

    def stored(path: bytes) -> bytes:
        return under_root(ROOT, here, path)

    words = [*_without_side_files(options.arguments), b"--chroot", ROOT, b"--chroot-folder", here]
    words += [b"-o", os.path.basename(options.output or b"a.out")]
    for library in finder.indirect_libraries:  # The environment may have said where it is.
        words += [b"-rpath-link", os.path.dirname(library) or b"."]
    for option, path in _read_directly(options).items():
        if is_file(path):
            words += [option, stored(path)]
            yield stored(path), read_file(path)
    quoted = (b'"%s"\n' % re.sub(rb'["\\]', rb"\\\g<0>", word) for word in words)
    yield b"response.txt", b"".join(quoted)
    yield b"version.txt", f"{BANNER}\n".encode()
    yield from ((stored(path), source.view()) for path, source in finder.sources.items())
    yield from ((stored(each.name), each.data) for each in options.inputs if each.data is not None)


def _without_side_files(arguments: list[bytes]) -> Iterator[bytes]:
    for words, alone in each_option(arguments):
        if not any(getattr(alone, field) for field in SIDE_FILES):
            yield from words
