"""Writes an embedding in the form that the output's suffix asks for."""

from __future__ import annotations

import os
import re

from fitlink.diagnostics import error
from fitlink.files import Outputs, show_path
from fitlink.pack.blob import Blob
from fitlink.pack.embedding import DEFAULT_ALIGNMENT, Embedding
from fitlink.pack.machines import machine_named, machine_of
from fitlink.pack.objects import make_object
from fitlink.parameters import Output, Source, checked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import overload

FORMS = {"o": "o", "so": "so", "c": "c", "cc": "c", "cpp": "c", "cxx": "c", "ll": "ll"}


if TYPE_CHECKING:

    @overload
    def embed(
        source: Source,
        output: None = None,
        *,
        symbol: str,
        size_symbol: str | None = None,
        section: str = "",
        alignment: int = DEFAULT_ALIGNMENT,
        register: str = "",
        target: str | None = None,
        like: Source | None = None,
        form: str | None = None,
    ) -> bytes: ...
    @overload
    def embed(
        source: Source,
        output: str | os.PathLike[str],
        *,
        symbol: str,
        size_symbol: str | None = None,
        section: str = "",
        alignment: int = DEFAULT_ALIGNMENT,
        register: str = "",
        target: str | None = None,
        like: Source | None = None,
        form: str | None = None,
    ) -> None: ...


@checked
def embed(
    source: Source,
    output: Output = None,
    *,
    symbol: str,
    size_symbol: str | None = None,
    section: str = "",
    alignment: int = DEFAULT_ALIGNMENT,
    register: str = "",
    target: str | None = None,
    like: Source | None = None,
    form: str | None = None,
) -> bytes | None:
    """Embed a file or bytes as `symbol`. Without an `output`, return the result.

        fitlink.embed("weights.bin", "weights.o", symbol="weights")

    The size is a 64-bit integer called `size_symbol`: by default `<symbol>_size`, and none if
    empty. `register` names a function to call at start-up with the symbol's name and address. The
    machine is `target`, or that of the ELF file `like`, or else this one.
    """
    embedding = Embedding(
        Blob.of(source),
        symbol,
        size_symbol=f"{symbol}_size" if size_symbol is None else size_symbol,
        section=section,
        alignment=alignment,
        register=register,
    )
    return write(embedding, output, form_of(output, form), target, like)


def form_of(output: Output, form: str | None) -> str:
    if form is None:
        name = "memory.o" if output is None else os.path.basename(output)
        form = os.path.splitext(re.sub(r"(?<=\.so)(\.\d+)+$", "", name))[1]
    if (known := FORMS.get(form.lower().removeprefix("."))) is None:
        place = "" if output is None else show_path(output)
        raise error("unknown-form", "the form must be one of .o, .so, .c and .ll", place=place)
    return known


def write(
    embedding: Embedding,
    output: Output,
    form: str,
    target: str | None,
    like: Source | None,
    objects: Sequence[Source] = (),
) -> bytes | None:
    """A library also takes in `objects`."""
    outputs = Outputs.made_from([*embedding.blob.paths, like, *objects])
    outputs.check([] if output is None else [output])
    if form in ("c", "ll"):
        from fitlink.pack.sources import c_source, llvm_source

        pieces = c_source(embedding) if form == "c" else llvm_source(embedding, target)
        if output is None:
            return b"".join(pieces)
        outputs.write(output, lambda file: file.writelines(pieces))
        return None
    machine = machine_of(like) if like is not None and not target else machine_named(target)
    packed = make_object(embedding, machine)
    if form == "so":
        from fitlink.pack.linking import link_with_blob

        return link_with_blob(objects, packed, output)
    if output is None:
        return bytes(packed)
    outputs.write(output, packed.write_to)
    return None
