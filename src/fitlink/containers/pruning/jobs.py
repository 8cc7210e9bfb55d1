"""Pruning a file, a wheel or a folder on disk. Nothing is put in place until all is planned."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, NamedTuple

from fitlink.containers.pruning.hosts import MAGICS, plan_file
from fitlink.containers.pruning.pieces import Piece, chunks, length, load_input, send
from fitlink.containers.pruning.tally import Tally, refusal
from fitlink.diagnostics import Diagnostic, error
from fitlink.files import (
    Outputs,
    copy_link,
    failure,
    is_stream,
    read_file,
    show_path,
    write_folder,
)
from fitlink.native import host
from fitlink.parameters import checked


class Pruned(NamedTuple):
    """The input's and the output's bytes, and the stored bytes of each architecture."""

    size: int
    new_size: int
    kept: dict[str, int]
    dropped: dict[str, int]
    warnings: list[Diagnostic]


class Plan(NamedTuple):
    """What becomes of one regular file. A wheel's pieces are of its pruned `draft`."""

    path: str
    status: os.stat_result
    pieces: list[Piece] | None
    draft: BinaryIO | None = None

    @property
    def new_size(self) -> int:
        return length(self.pieces) if self.pieces else self.status.st_size

    def write(self, outputs: Outputs, path: str) -> None:
        def fill(output: BinaryIO) -> None:
            if not (streams := is_stream(path)):
                host.set_permissions(output.fileno(), self.status.st_mode & 0o777)
                host.reserve(output.fileno(), 0, self.new_size)
            pieces = self.pieces or [range(self.status.st_size)]
            send(self.draft or source, pieces, output, is_stream=streams)
            source.close()  # It may be the output, and Windows cannot replace an open file.

        with reading(self.path), open(self.path, "rb") as source:
            check_unchanged(source, self.status)
            outputs.write(path, fill)


def check_unchanged(file: BinaryIO, status: os.stat_result) -> None:
    if version_of(os.fstat(file.fileno())) != version_of(status):
        raise OSError("it changed while it was pruned")


def version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise failure("read", cause.filename or path, cause) from None


@checked
def prune(
    source: str | os.PathLike[str],
    keep: Iterable[str],
    output: str | os.PathLike[str] | None = None,
    *,
    in_place: bool = False,
    dry_run: bool = False,
) -> Pruned:
    """Drop the GPU code that the GPUs in `keep` would not load, from a file, a wheel or a folder.

        containers.prune("libkernels.so", ["gfx942"], "pruned.so")

    The result goes to `output`, or with `in_place` replaces the source. `dry_run` writes nothing.
    """
    if (in_place and output is not None) or not (in_place or dry_run or output is not None):
        raise error("bad-option", "give either an output, or --in-place, or --dry-run")
    tally, path = Tally(keep), os.fspath(source)
    target = None if output is None else os.fspath(output)
    is_folder = os.path.isdir(path)
    outputs = Outputs() if in_place else Outputs.made_from([path])
    if target is not None:
        outputs.check([target])
        if is_folder and os.path.lexists(target):
            raise error("cannot-write", "the output folder exists already", place=show_path(target))
    with ExitStack() as drafts:
        if is_folder:
            paths = list(walk(path))
            files = [each for each in paths if os.path.isfile(each) and not os.path.islink(each)]
            plans = with_records([plan_path(each, tally, drafts, optional=True) for each in files])
        else:
            plans = [plan_path(path, tally, drafts, optional=False)]
        warnings = tally.finish(show_path(path))
        if in_place and not dry_run:
            for plan in plans:
                if plan.pieces:
                    plan.write(outputs, os.path.realpath(plan.path))
        elif target is not None and not dry_run:
            if is_folder:
                write_folder(target, lambda draft: copy_folder(path, paths, plans, draft))
            else:
                plans[0].write(outputs, target)
    size, new_size = sum(p.status.st_size for p in plans), sum(p.new_size for p in plans)
    return Pruned(size, new_size, dict(tally.kept), dict(tally.dropped), warnings)


def plan_path(path: str, tally: Tally, drafts: ExitStack, *, optional: bool) -> Plan:
    """A file of an unknown kind is an error, unless it is `optional`."""
    name = show_path(path)
    if host.is_special(path):
        raise refusal(name, "not a regular file")
    with reading(path), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if file.read(max(map(len, MAGICS))).startswith(MAGICS):
            pieces = plan_file(load_input(file), name, tally)
            check_unchanged(file, status)
            return Plan(path, status, pieces)
        if path.endswith(".whl"):
            from tempfile import TemporaryFile

            from fitlink.containers.pruning.wheels import prune_wheel

            draft = drafts.enter_context(TemporaryFile())  # noqa: SIM115
            if prune_wheel(file, name, tally, draft):
                draft.flush()
                return Plan(path, status, [range(draft.tell())], draft)
            draft.close()
        elif not optional:
            message = "not a GPU container, ELF file, archive, wheel or folder"
            raise error("not-a-container", message, place=name)
    return Plan(path, status, None)


def walk(folder: str) -> Iterator[str]:
    """All that is in a folder, with each folder before its contents. Links are not followed."""
    with reading(folder):
        names = sorted(os.listdir(folder))
    for name in names:
        yield (path := os.path.join(folder, name))
        if os.path.isdir(path) and not os.path.islink(path):
            yield from walk(path)


def with_records(plans: list[Plan]) -> list[Plan]:
    """Bring the RECORD of each installed or unpacked wheel up to date."""
    from fitlink.containers.pruning.wheels import new_record, record_fields

    records = [plan for plan in plans if plan.path.endswith(f".dist-info{os.sep}RECORD")]
    fields, updated = {}, {}
    for plan in plans:
        if records and plan.pieces:
            with reading(plan.path), open(plan.path, "rb") as file:
                data = load_input(plan.draft or file)
                fields[plan.path] = record_fields(chunks(data, plan.pieces))
    for plan in records:
        root = os.path.join(plan.path, "..", "..")
        changed = {
            os.path.relpath(path, root).replace(os.sep, "/"): row for path, row in fields.items()
        }
        old = read_file(plan.path)
        if (new := new_record(old, changed, show_path(plan.path))) != old:
            updated[plan.path] = plan._replace(pieces=[new])
    return [updated.get(plan.path, plan) for plan in plans]


def copy_folder(folder: str, paths: list[str], plans: list[Plan], draft: str) -> None:
    files = {plan.path: plan for plan in plans}
    for path in paths:
        copy = os.path.join(draft, os.path.relpath(path, folder))
        mode = os.lstat(path).st_mode
        if path in files:
            files[path].write(Outputs(), copy)
        elif stat.S_ISLNK(mode):
            copy_link(path, copy)
        elif stat.S_ISDIR(mode):
            os.mkdir(copy, mode & 0o777 | stat.S_IRWXU)
        else:
            raise refusal(show_path(path), "not a file, a folder or a symbolic link")
