"""--why-live: the shortest chain of references from a root of garbage collection to a symbol."""

from __future__ import annotations

from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle, SymbolHandle, find_symbol, symbols_of
from fitlink.passes.symbols.entry import entry_name
from fitlink.reports.listings.references import Speller, symbols_matching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.passes.inputs.loaded import Inputs

CONSTRUCTOR_TYPES = (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)


def why_live(inputs: Inputs, keepers: dict[int, int], code_bit: int) -> Iterator[str]:
    chains = Chains(inputs, keepers, code_bit)
    for glob in inputs.options.why_live:
        found = symbols_matching(inputs.graph, glob)
        if not found:
            yield f"no input section defines {show(glob)}"
        for number in found:
            yield from chains.explain(SymbolHandle(inputs.graph, number))


class Chains:
    def __init__(self, inputs: Inputs, keepers: dict[int, int], code_bit: int) -> None:
        self.inputs = inputs
        self.graph = inputs.graph
        self.keepers = keepers
        self.code_bit = code_bit
        self.spell = Speller(inputs.graph, inputs.options.demangle).spell
        self.symbols: dict[int, list[SymbolHandle]] = {}  # By section, for the files met so far.
        self.uses: dict[int, dict[int, tuple[int, SymbolHandle]]] = {}  # By keeper, then section.
        self.steps: dict[int, tuple[str, str, str]] = {}

    def explain(self, symbol: SymbolHandle) -> Iterator[str]:
        section = symbol.section
        head = f"{self._name(symbol)} in {section.file}"
        if not section.live:
            is_discarded = section.state & kinds.SCRIPT_DISCARDED
            cause = "the script discards it" if is_discarded else "nothing uses it"
            yield f"{head} is not live: {cause}"
            return
        yield f"{head} is live"
        subject = self._name(symbol)
        while section.id in self.keepers:
            keeper = SectionHandle(self.graph, self.keepers[section.id])
            if section.id not in self.steps:
                self.steps[section.id] = self._step(section, keeper)
            used, verb, user = self.steps[section.id]
            if used not in (subject, show(section.name)):
                yield f"  {subject} shares the section {show(section.name)} with {used}"
            yield f"  {used} {verb} {user} in {keeper.file}"
            section, subject = keeper, user
        yield f"  {self.reason(section)}"

    def _name(self, symbol: SymbolHandle) -> str:
        return show(self.spell(symbol.name))

    def _defined_in(self, section: SectionHandle) -> list[SymbolHandle]:
        if section.id not in self.symbols:
            self.symbols[section.id] = []
            for symbol in symbols_of(self.graph, section.file):
                if symbol.file is section.file and symbol.type != elf.STT_SECTION:
                    self.symbols.setdefault(symbol.section.id, []).append(symbol)
        return self.symbols[section.id]

    def first_use(self, section: int, keeper: SectionHandle) -> tuple[int, SymbolHandle] | None:
        """The offset and the symbol of the keeper's first reference to a section."""
        if keeper.id not in self.uses:
            uses = self.uses[keeper.id] = {}
            for offset, _, number, _ in keeper.relocations:
                used = SymbolHandle(self.graph, number)
                uses.setdefault(used.section.id, (offset, used))
        return self.uses[keeper.id].get(section)

    def _step(self, section: SectionHandle, keeper: SectionHandle) -> tuple[str, str, str]:
        """Name both ends, since what is used may be another symbol of the same section."""
        if use := self.first_use(section.id, keeper):
            offset, used = use
            users = (each for each in self._defined_in(keeper) if self._covers(each, offset))
            return self._name(used), "is used by", next(map(self._name, users), show(keeper.name))
        return show(section.name), "goes with", show(keeper.name)

    def _covers(self, symbol: SymbolHandle, offset: int) -> bool:
        start = symbol.value & ~self.code_bit if symbol.type == elf.STT_FUNC else symbol.value
        return start <= offset < start + symbol.size

    def reason(self, root: SectionHandle) -> str:
        """Why a section that nothing keeps is live."""
        options, script, name = self.inputs.options, self.inputs.script, show(root.name)
        if not options.gc_sections:
            return "--gc-sections was not given"
        asked_for = {
            "the entry point": [entry_name(options, script)],
            "named on the command line": options.undefined + options.required,
            "named by EXTERN": script.externs,
        }
        for reason, names in asked_for.items():
            for symbol in filter(None, (find_symbol(self.graph, each) for each in names)):
                if symbol.section.id == root.id:
                    return f"{self._name(symbol)} is {reason}"
        if root.flags & elf.SHF_GNU_RETAIN:
            return f"{name} has the retain attribute"
        if root.type in CONSTRUCTOR_TYPES:
            return f"{name} lists constructors or destructors"
        if root.state & kinds.KEPT:
            return f"the script says KEEP for {name}"
        if root.state & kinds.UNWIND:
            return f"{name} describes the code that is live"
        if root.type == elf.SHT_NOTE or not root.flags & elf.SHF_ALLOC:
            return f"{name} is a note or is not loaded"
        for symbol in self._defined_in(root):
            if symbol.flags & kinds.EXPORTED:
                return f"{self._name(symbol)} is exported"
        if any(find_symbol(self.graph, side + root.name) for side in (b"__start_", b"__stop_")):
            return f"__start_{name} or __stop_{name} is used"
        return f"a script or an option uses a symbol of {name}"
