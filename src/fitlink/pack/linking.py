"""The links that packing needs: host libraries and GPU code objects."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fitlink.api import link
from fitlink.files import failure, is_special

if TYPE_CHECKING:
    from fitlink.pack.blob import Blob, Source
    from fitlink.pack.forms import Output

LIBRARY_ARGUMENTS = ("-shared", "--eh-frame-hdr", "--as-needed", "-znoexecstack")
LARGEST_IN_MEMORY = 16 << 20


def link_library(
    inputs: Sequence[Source], output: Output, arguments: Sequence[str] = ()
) -> bytes | None:
    linked = link(list(inputs), args=[*LIBRARY_ARGUMENTS, *arguments], output=output)
    return bytes(linked.image) if output is None else None


def link_with_blob(inputs: Sequence[Source], packed: Blob, output: Output) -> bytes | None:
    """A large object passes through a file beside the output, so that memory stays small."""
    if output is None or packed.size <= LARGEST_IN_MEMORY:
        return link_library([*inputs, bytes(packed)], output)
    folder = None if is_special(output) else os.path.dirname(os.path.abspath(output))
    try:
        with tempfile.NamedTemporaryFile(prefix=".fitlink-", suffix=".o", dir=folder) as file:
            packed.write_to(file.fileno())
            return link_library([*inputs, file.name], output)
    except OSError as cause:
        raise failure("write", output, cause) from None


def link_code_object(objects: Sequence[bytes], arguments: Sequence[str] = ()) -> bytes:
    """Link for an AMD GPU, whose loader would give only an opaque error for an undefined symbol."""
    return bytes(link(list(objects), args=["-shared", "--no-undefined", *arguments]).image)
