"""Saves a tree of modules in a host file, and finds one there again."""

from __future__ import annotations

from fitlink.diagnostics import error, show
from fitlink.elf import constants as elf
from fitlink.pack import forms, layouts
from fitlink.pack.embedding import Embedding
from fitlink.pack.machines import is_elf
from fitlink.pack.module import HOST, LoadedHost, Module, number
from fitlink.parameters import Output, Source, checked

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from typing import overload

    from fitlink.elf.image import Image, Symbol


if TYPE_CHECKING:

    @overload
    def save(
        root: Module,
        output: None = None,
        *,
        tvm: str | None = None,
        system: bool = False,
        prefix: str = "",
        target: str | None = None,
        form: str | None = None,
        blob_only: bool = False,
    ) -> bytes: ...
    @overload
    def save(
        root: Module,
        output: str | os.PathLike[str],
        *,
        tvm: str | None = None,
        system: bool = False,
        prefix: str = "",
        target: str | None = None,
        form: str | None = None,
        blob_only: bool = False,
    ) -> None: ...


@checked
def save(
    root: Module,
    output: Output = None,
    *,
    tvm: str | None = None,
    system: bool = False,
    prefix: str = "",
    target: str | None = None,
    form: str | None = None,
    blob_only: bool = False,
) -> bytes | None:
    """Write a module and its imports as `.so`, `.o`, `.c` or `.ll`, or with no `output` return it.

        fitlink.save(fitlink.Module("_lib", objects=[object_bytes]), "model.so")

    `tvm` is the release that is to load it. A `system` library registers itself at start-up, under
    `prefix`. Only a library can take in the host objects: for the other forms say `blob_only`,
    and link them yourself.
    """
    if prefix and not system:
        raise error("bad-prefix", f"the prefix {prefix!r} is only for a system library")
    layout, form, rows = layouts.layout_for(tvm), forms.form_of(output, form), number(root)
    hosts = [member for row in rows if row.kind == HOST for member in row.members]
    if not blob_only:
        check_host_code_is_kept(hosts, form)
    objects = [each for host in hosts for each in host.objects]
    embedding = Embedding(
        layouts.make_blob(rows, layout),
        prefix + layout.symbol,
        register=layout.register if system else "",
    )
    like = next(filter(is_elf, objects), None)
    return forms.write(embedding, output, form, target, like, [] if blob_only else objects)


def check_host_code_is_kept(hosts: list[Module], form: str) -> None:
    way_out = "pass blob_only=True to leave the host code out"
    if form != "so" and any(host.objects for host in hosts):
        message = f"the .{form} form cannot hold host objects"
        raise error("host-objects", message, notes=[f"write a .so, or {way_out}"])
    if form == "so" and any(isinstance(host, LoadedHost) and not host.objects for host in hosts):
        message = "a loaded tree does not carry the objects of its host code"
        raise error("host-objects", message, notes=[f"set its objects, or {way_out}"])


@checked
def load(source: Source, *, prefix: str | None = None) -> Module:
    """Return the root module of a blob, or of a library, executable or object that holds one.

        payload = fitlink.load("model.so").imports[0].payload

    No code is run. `prefix` chooses among several system libraries in one file. As for TVM, a
    library without a blob is a lone host module.
    """
    from fitlink.containers.paths import view_of
    from fitlink.elf.image import Image
    from fitlink.pack.parsing import parse, parse_bare

    data, name = view_of(source)
    if not is_elf(data):
        return parse_bare(data, name)
    image = Image(data, name)
    found = find_blobs(image)
    if prefix is None and len(found) <= 1:
        if not found:
            return LoadedHost()
        [prefix] = found
    if prefix not in found:
        problem = "needs a prefix" if prefix is None else f"has no blob with the prefix {prefix!r}"
        note = f"its prefixes: {', '.join(map(repr, sorted(found))) or 'none'}"
        raise error("bad-prefix", f"the file {problem}", place=name, notes=[note])
    symbol, layout = found[prefix]
    return parse(blob_at(image, symbol), name, layout)


def find_blobs(image: Image) -> dict[str, tuple[Symbol, layouts.BlobLayout]]:
    """The blobs in a file, by prefix. The two oldest layouts share a symbol and a reader."""
    if not image.symbols:
        raise error("no-symbols", "it has no symbols, by which to find a blob", place=image.name)
    return {
        show(symbol.name).removesuffix(layout.symbol): (symbol, layout)
        for layout in reversed(layouts.NEWEST_FIRST)
        for ending in [layout.symbol.encode()]
        for symbol in image.symbols
        if symbol.name.endswith(ending)
        and symbol.section != elf.SHN_UNDEF
        and symbol.binding != elf.STB_LOCAL
    }


def blob_at(image: Image, symbol: Symbol) -> memoryview:
    if symbol.section >= len(image.sections):
        raise image.damaged(f"{show(symbol.name)} is in no section")
    section = image.sections[symbol.section]
    start = symbol.address - section.address
    if not 0 <= start <= section.size:
        raise image.damaged(f"{show(symbol.name)} lies outside its section")
    data = image.contents(section)[start:][: symbol.size or None]
    # The symbol may be longer than the blob: the C form adds a zero.
    size = int.from_bytes(data[: layouts.WORD_SIZE], "little")
    return data[: layouts.WORD_SIZE + size]
