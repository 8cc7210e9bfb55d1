"""The kernels, functions and variables of a vISA object, as `fitlink size` prints them."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from fitlink.model.parts import Part
from fitlink.reports.formats import VERSION

if TYPE_CHECKING:
    from fitlink.reports.terminal import Terminal
    from fitlink.visa import Listing


def to_json(listing: Listing) -> str:
    head = {"format": "fitlink-visa-size", "version": VERSION, "visa": listing.version}
    return json.dumps(asdict(listing) | head) + "\n"


def to_text(listing: Listing, name: str, terminal: Terminal) -> str:
    rows: list[list[str | int]] = []
    for kernel in listing.kernels:
        rows.append([kernel.size, "kernel", kernel.name])
        for binary in kernel.binaries:
            rows.append([binary.size, f"binary for platform {binary.platform}", kernel.name])
    rows += [[each.size, f"{each.linkage} function", each.name] for each in listing.functions]
    for variable in listing.variables:
        rows.append([variable.size, f"{variable.linkage} variable, in registers", variable.name])
    title = f"{name}: vISA {listing.version}, {listing.size} bytes"
    part = Part("visa", title, None, columns=["Bytes", "Kind", "Name"], rows=rows)
    return "".join(f"{line}\n" for line in terminal.part(part)).lstrip("\n")
