"""Modules, and the numbering that turns a graph of them into the rows of a table.

The numbering is TVM's, step for step, so that the same graph gives the same bytes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fitlink.diagnostics import LinkError, error
from fitlink.pack.blob import Blob
from fitlink.parameters import Source, checked

HOST = "_lib"
TVM_HOST_KINDS = ("llvm", "c", "static_library")


class Module:
    """Either host code, which is linked into a library, or a payload, which is stored in one.

    `payload` is bytes or the path of a file. `objects` are the linker's inputs, as paths or bytes.
    `name` only labels the module in errors, and is not stored.
    """

    @checked
    def __init__(
        self,
        kind: str,
        payload: Source = b"",
        imports: Iterable[Module] = (),
        *,
        objects: Iterable[Source] = (),
        name: str = "",
    ) -> None:
        self.kind = kind
        self.blob = Blob.of(payload)
        self.imports = list(imports)
        self.objects = list(objects)
        self.name = name

    @property
    def payload(self) -> bytes:
        self.blob = Blob(data := bytes(self.blob))
        return data

    @payload.setter
    def payload(self, source: Source) -> None:
        self.blob = Blob.of(source)

    @property
    def is_host(self) -> bool:
        bare = self.kind in TVM_HOST_KINDS and not self.blob.size
        return self.kind == HOST or bool(self.objects) or bare

    def walk(self) -> Iterator[Module]:
        """This module and all that it imports, depth first and each once."""
        seen: set[Module] = set()
        pending = [self]
        while pending:
            if (module := pending.pop()) not in seen:
                seen.add(module)
                yield module
                pending += reversed(module.imports)

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}" if self.name else self.kind

    def __repr__(self) -> str:
        contents = f"{len(self.objects)} objects" if self.is_host else f"{self.blob.size} bytes"
        return f"<Module {self}: {contents}, {len(self.imports)} imports>"


class LoadedHost(Module):
    """Host code as a blob records it: a place in the tree, without the objects."""

    def __init__(self, imports: Iterable[Module] = ()) -> None:
        super().__init__(HOST, imports=imports)


class ModuleRow:
    """One stored module: a device module, or all the host modules merged."""

    def __init__(self, kind: str, members: list[Module]) -> None:
        self.kind = kind
        self.members = members
        self.children: list[int] = []


def number(root: Module) -> list[ModuleRow]:
    """Merge the host modules, and list every module once, with the root first."""
    rows = group(root)
    numbers = {member: index for index, row in enumerate(rows) for member in row.members}
    for index, row in enumerate(rows):
        children = {numbers[child] for member in row.members for child in member.imports}
        row.children = sorted(children - {index} if row.kind == HOST else children)
    if cycle := find_cycle([row.children for row in rows]):
        raise cycle_error([rows[index] for index in cycle])
    return rows


def group(root: Module) -> list[ModuleRow]:
    """Visit what can be reached without passing through host code, and then the rest."""
    rows: list[ModuleRow] = []
    seen = {root}

    def expand(module: Module, stack: list[Module]) -> None:
        for child in module.imports:
            if child not in seen:
                seen.add(child)
                stack.append(child)

    stack, set_aside = [root], []
    while stack:
        if (module := stack.pop()).is_host:
            set_aside.append(module)
        else:
            rows.append(ModuleRow(module.kind, [module]))
            expand(module, stack)
    host = ModuleRow(HOST, [])
    if set_aside:
        rows.append(host)
    while set_aside:
        if (module := set_aside.pop()).is_host:
            host.members.append(module)
        else:
            rows.append(ModuleRow(module.kind, [module]))
        expand(module, set_aside)
    return rows


def find_cycle(children: list[list[int]]) -> list[int]:
    """Return rows of which each imports the next and the last imports the first, if any do."""
    import graphlib

    try:
        graphlib.TopologicalSorter(dict(enumerate(children))).prepare()
    except graphlib.CycleError as cycle:
        return list(reversed(cycle.args[1][1:]))
    return []


def cycle_error(rows: list[ModuleRow]) -> LinkError:
    start = next((index for index, row in enumerate(rows) if row.kind == HOST), None)
    if start is None:
        path = [row.members[0] for row in [*rows, rows[0]]]
    else:
        host, *others = rows[start:] + rows[:start]
        devices = [row.members[0] for row in others]
        importer = next(member for member in host.members if devices[0] in member.imports)
        imported = next(child for child in devices[-1].imports if child.is_host)
        path = [importer, *devices, imported]
    names = [str(module) for module in path]
    merged = path[0] is not path[-1]
    cause = "merging the host modules into one library makes" if merged else "the imports form"
    notes = ["a device module cannot import host code if host code imports it"] if merged else []
    return error(
        "import-cycle", f"{cause} a cycle: {' -> '.join(names)}", notes=notes, modules=names
    )
