"""Pruning a wheel's files and keeping its RECORD true (PyPA's "Binary distribution format")."""

from __future__ import annotations

import base64
import copy
import csv
import hashlib
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from typing import BinaryIO

from fitlink.containers.entry import printable
from fitlink.containers.pruning.hosts import MAGICS, plan_file
from fitlink.containers.pruning.pieces import chunks, map_file
from fitlink.containers.pruning.tally import Tally, refusal
from fitlink.diagnostics import error

RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
SIGNATURE = re.compile(RECORD.pattern + r"\.(jws|p7s)")
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


def record_fields(contents: Iterable[bytes | memoryview]) -> list[str]:
    """A file's hash and size, as a RECORD spells them."""
    digest, size = hashlib.sha256(), 0
    for chunk in contents:
        digest.update(chunk)
        size += len(chunk)
    return ["sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("="), str(size)]


def new_record(record: bytes, changed: dict[str, list[str]], name: str) -> bytes:
    text = record.decode(errors="surrogateescape")
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\r\n" if "\r\n" in text else "\n")
    try:
        for row in csv.reader(io.StringIO(text, newline="")):
            writer.writerow([row[0], *changed[row[0]]] if row and row[0] in changed else row)
    except csv.Error as cause:
        raise error("damaged-input", f"damaged RECORD: {cause}", place=name) from None
    return output.getvalue().encode(errors="surrogateescape")


def prune_wheel(source: BinaryIO, name: str, tally: Tally, output: BinaryIO) -> bool:
    """Write the pruned wheel, and return whether any of its files changed."""
    try:
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(output, "w") as new:
            records = [info for info in old.infolist() if RECORD.fullmatch(info.filename)]
            if len(records) != 1:
                raise refusal(name, "a wheel has one .dist-info/RECORD")
            changed = {}
            for info in old.infolist():
                if info not in records and (fields := copy_member(old, info, new, name, tally)):
                    changed[info.filename] = fields
            if changed and any(map(SIGNATURE.fullmatch, old.namelist())):
                raise refusal(name, "its RECORD is signed")
            new.writestr(copy.copy(records[0]), new_record(old.read(records[0]), changed, name))
            new.comment = old.comment
    except (*ZIP_ERRORS, UnicodeError) as cause:
        raise error("damaged-input", f"damaged wheel: {cause}", place=name) from None
    return bool(changed)


def copy_member(
    old: zipfile.ZipFile, info: zipfile.ZipInfo, new: zipfile.ZipFile, name: str, tally: Tally
) -> list[str] | None:
    """Return the member's new fields for the RECORD, if it was pruned."""
    with ExitStack() as stack:
        member = stack.enter_context(old.open(info))
        output = stack.enter_context(new.open(copy.copy(info), "w"))
        head = member.read(max(map(len, MAGICS)))
        unpacked = (
            stack.enter_context(tempfile.TemporaryFile()) if head.startswith(MAGICS) else None
        )
        (unpacked or output).write(head)
        shutil.copyfileobj(member, unpacked or output)
        if not unpacked:
            return None
        data = map_file(unpacked)
        pieces = plan_file(data, f"{name}({printable(info.filename.encode())})", tally)

        output.writelines(chunks(data, pieces or [range(len(data))]))
        return record_fields(chunks(data, pieces)) if pieces else None
