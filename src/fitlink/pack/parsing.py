"""Reads a blob back into modules. layouts.py describes the layouts.

Before 0.22 a payload has no length, so its end is found by knowing the shape of its kind.
"""

from collections.abc import Callable
from itertools import pairwise

from fitlink.diagnostics import LinkError, error
from fitlink.pack import layouts
from fitlink.pack.layouts import IMPORT_TREE, WORD_SIZE, BlobLayout
from fitlink.pack.module import HOST, LoadedHost, Module, find_cycle

LONGEST_KIND = 1024
TYPE_SIZE = TAG_SIZE = 4
TENSOR_RANK_AT, TENSOR_HEADER_SIZE = 24, 32


class BlobReader:
    def __init__(self, data: memoryview, name: str, layout: BlobLayout) -> None:
        self.data = data
        self.name = name
        self.layout = layout
        self.offset = 0

    def damaged(self, problem: str) -> LinkError:
        message = f"damaged module blob at byte {self.offset}: {problem}"
        return error("damaged-blob", message, place=self.name, offset=self.offset)

    def take(self, size: int) -> memoryview:
        left = len(self.data) - self.offset
        if size > left:
            raise self.damaged(f"{size} bytes should follow, but only {left} do")
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def word(self) -> int:
        return int.from_bytes(self.take(WORD_SIZE), "little")

    def string(self, item_size: int = 1) -> memoryview:
        return self.take(self.word() * item_size)

    def vector(self) -> list[int]:
        return list(self.string(WORD_SIZE).cast("Q"))

    def kind(self) -> str:
        text = self.string()
        kind = bytes(text[:LONGEST_KIND]).decode(errors="surrogateescape")
        if not 0 < len(text) <= LONGEST_KIND or not kind.isprintable():
            raise self.damaged("what should be a module's kind is not text")
        return kind

    def repeat(self, read: Callable[[], object]) -> None:
        for _ in range(self.word()):
            read()

    def strings(self) -> None:
        self.repeat(self.string)

    def function(self) -> None:
        """Its key, name, argument types, launch tags and, from 0.21, argument tags."""
        self.string()
        self.string()
        self.string(TYPE_SIZE)
        self.strings()
        if self.layout is layouts.RENAMED:
            self.string(TAG_SIZE)

    def functions(self) -> None:
        self.repeat(self.function)

    def tensor(self) -> None:
        rank = int.from_bytes(self.take(TENSOR_HEADER_SIZE)[TENSOR_RANK_AT:][:4], "little")
        self.take(rank * WORD_SIZE)
        self.string()

    def tensors(self) -> None:
        self.repeat(self.tensor)

    def parameters(self) -> None:
        """A count, then that many names as a vector, then the tensors."""
        count = self.word()
        self.strings()
        for _ in range(count):
            self.tensor()

    def string_lists(self) -> None:
        self.repeat(self.strings)


KERNELS = (BlobReader.string, BlobReader.functions, BlobReader.string)
OLD_PAYLOADS: dict[str, tuple[Callable[[BlobReader], object], ...]] = {
    "cuda": KERNELS,
    "hip": KERNELS,
    "opencl": KERNELS,
    "c": (BlobReader.string, BlobReader.string, BlobReader.strings, BlobReader.strings),
    "static_library": (BlobReader.string, BlobReader.strings),
    "const_loader": (
        BlobReader.strings,
        BlobReader.tensors,
        BlobReader.strings,
        BlobReader.string_lists,
    ),
    "GraphExecutorFactory": (BlobReader.string, BlobReader.parameters, BlobReader.string),
    "relax.Executable": (BlobReader.string,),
    "relax.VMExecutable": (BlobReader.string,),
}


def parse_bare(data: memoryview, name: str) -> Module:
    """Read a blob that came without its symbol, and so without the name of its layout."""
    if WORD_SIZE + int.from_bytes(data[:WORD_SIZE], "little") != len(data):
        message = "not an ELF file, and not a module blob unless its length is damaged"
        raise error("damaged-blob", message, place=name, offset=0)
    # Here the newest layout has its first module's start, 0, and the others a kind's length.
    if data[2 * WORD_SIZE : 3 * WORD_SIZE] == bytes(WORD_SIZE):
        return parse(data, name, layouts.TREE_FIRST)
    try:
        return parse(data, name, layouts.TREE_LAST)
    except LinkError as first:
        try:
            return parse(data, name, layouts.RENAMED)
        except LinkError:
            raise first from None


def parse(data: memoryview, name: str, layout: BlobLayout) -> Module:
    reader = BlobReader(data, name, layout)
    size = reader.word()
    if WORD_SIZE + size != len(data):
        raise reader.damaged(f"it declares {size} bytes, but {len(data) - WORD_SIZE} follow")
    root = read_tree_first(reader) if layout is layouts.TREE_FIRST else read_tree_last(reader)
    if reader.offset < len(data):
        raise reader.damaged(f"{len(data) - reader.offset} bytes follow the last module")
    return root


def read_tree_first(reader: BlobReader) -> Module:
    children = read_imports(reader)
    modules = []
    for _ in children:
        kind = reader.kind()
        modules.append(LoadedHost() if kind == HOST else Module(kind, reader.string()))
    return connect(modules, children)


def read_tree_last(reader: BlobReader) -> Module:
    modules: list[Module] = []
    for _ in range(reader.word()):
        if (kind := reader.kind()) == IMPORT_TREE:
            children = read_imports(reader)
            if len(children) != len(modules):
                raise reader.damaged(f"{len(modules)} modules have {len(children)} import lists")
            return connect(modules, children)
        modules.append(LoadedHost() if kind == HOST else read_old_module(reader, kind))
    return LoadedHost(modules)


def read_old_module(reader: BlobReader, kind: str) -> Module:
    if kind not in OLD_PAYLOADS:
        raise error(
            "unknown-kind",
            f"cannot tell where the {kind} module ends: before 0.22, TVM stores no length",
            place=reader.name,
            notes=[f"the kinds that can be read are {', '.join(OLD_PAYLOADS)}"],
            kind=kind,
        )
    start = reader.offset
    for read in OLD_PAYLOADS[kind]:
        read(reader)
    return Module(kind, reader.data[start : reader.offset])


def read_imports(reader: BlobReader) -> list[list[int]]:
    starts, items = reader.vector(), reader.vector()
    if len(starts) < 2 or starts[0] or starts != sorted(starts) or starts[-1] != len(items):
        raise reader.damaged("the import lists do not divide the imports between the modules")
    children = [items[start:end] for start, end in pairwise(starts)]
    if max(items, default=0) >= len(children):
        raise reader.damaged(f"module {max(items)} is imported, but there are {len(children)}")
    if cycle := find_cycle(children):
        raise reader.damaged(f"the imports of modules {sorted(cycle)} form a cycle")
    return children


def connect(modules: list[Module], children: list[list[int]]) -> Module:
    """The numbering gives later imports the lower numbers. Reversing restores their order."""
    for module, numbers in zip(modules, children, strict=True):
        module.imports = [modules[number] for number in reversed(numbers)]
    return modules[0]
