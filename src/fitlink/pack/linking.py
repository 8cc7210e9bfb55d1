"""The links that packing needs: host libraries and GPU code objects."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fitlink.api.linking import link, link_with_options, make_options
from fitlink.files import failure, is_stream, with_draft

if TYPE_CHECKING:
    from fitlink.pack.blob import Blob, Output, Source

LIBRARY_ARGUMENTS = ("-shared", "--eh-frame-hdr", "--as-needed", "-znoexecstack")
LARGEST_IN_MEMORY = 16 << 20


def link_library(
    inputs: Sequence[Source], output: Output, arguments: Sequence[str] = (), scratch: bytes = b""
) -> bytes | None:
    """`scratch` is an input of our own making, which is safe to map."""
    words = [*LIBRARY_ARGUMENTS, *arguments, *([] if output is None else ["-o", output])]
    options = make_options(inputs, words)
    options.scratch_input = scratch
    image = link_with_options(options).image
    return bytes(image or b"") if output is None else None


def link_with_blob(inputs: Sequence[Source], packed: Blob, output: Output) -> bytes | None:
    """A large object passes through a file beside the output, so that memory stays small."""
    if output is None or packed.size <= LARGEST_IN_MEMORY:
        return link_library([*inputs, bytes(packed)], output)

    def link_draft(draft: bytes) -> bytes | None:
        return link_library([*inputs, os.fsdecode(draft)], output, scratch=draft)

    neighbour = tempfile.gettempdirb() + b"/" if is_stream(output) else os.fsencode(output)
    try:
        return with_draft(neighbour, packed.write_to, link_draft)
    except OSError as cause:
        raise failure("write", output, cause) from None


def link_code_object(objects: Sequence[bytes], arguments: Sequence[str] = ()) -> bytes:
    """Link for an AMD GPU, whose loader would give only an opaque error for an undefined symbol."""
    return bytes(link(list(objects), args=["-shared", "--no-undefined", *arguments]).image)
