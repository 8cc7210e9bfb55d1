"""TrustZone's secure gateways (Armv8-M Security Extensions: Requirements on Development Tools).

Non-secure code may enter secure code only at an SG instruction, in memory that is set aside for
those. A compiler gives each entry function `f` the second name `__acle_se_f`. The linker makes a
gateway that branches there, and moves the name `f` to it.

An import library lists the gateways as absolute symbols, for non-secure programs to link with.
Given the last release's, the linker keeps each gateway where those programs expect it.

Numbers in comments are the document's requirements. Those for a linker are 8 to 14 and 43 to 45.
"""

from fitlink.diagnostics import Diagnostic, error, show, warning
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.elf.object_writer import ObjectWriter
from fitlink.files import read_file
from fitlink.model import kinds
from fitlink.model.handles import SymbolHandle, add_local, add_section, find_symbol
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Target
from fitlink.targets.cpus import ArmCpu

PREFIX = b"__acle_se_"
SECTION_NAME = b".gnu.sgstubs"
SG = bytes.fromhex("7fe97fe9")
GATEWAY = SG + bytes.fromhex("00f000b8")  # b.w, neither half of which can be half of an SG (12)
JUMP24 = 30
GRANULE = 32  # Memory is given its security in units of this.
LARGEST_TABLE = 1 << 20


class Gateways:
    def __init__(self, target: Target, entries: list[int], has_trustzone: bool) -> None:
        self.target = target
        self.options = options = target.options
        if (options.in_implib or options.out_implib) and not options.cmse_implib:
            raise error("bad-option", "--in-implib and --out-implib need --cmse-implib")
        self.published = _read_import_library(options.in_implib) if options.in_implib else {}
        flags = elf.SHF_ALLOC | elf.SHF_EXECINSTR
        self.section = add_section(target.graph, SECTION_NAME, elf.SHT_PROGBITS, flags, GRANULE)
        self.exported: dict[bytes, SymbolHandle] = {}
        self.bodies: dict[bytes, SymbolHandle] = {}  # Of the entries that we make gateways for.
        bodies = [SymbolHandle(target.graph, number) for number in entries]
        for body in sorted(bodies, key=lambda symbol: symbol.name):
            self._add(body, has_trustzone)
        if self.bodies:
            add_local(target.graph, b"$t", self.section.id, 0)
        self.start: int | None = None
        self._lay_out({})

    def _add(self, body: SymbolHandle, has_trustzone: bool) -> None:
        name = body.name.removeprefix(PREFIX)
        entry = find_symbol(self.target.graph, name)
        if not has_trustzone:
            problem = "only Armv8-M has secure entry functions"
        elif not _is_function(body):
            problem = "it is not a Thumb function"
        elif body.binding == elf.STB_LOCAL:
            problem = "it is a local symbol"
        elif entry is None or not _is_function(entry):
            problem = f"there is no global Thumb function {show(name)} to go with it"
        else:
            self.exported[name] = entry
            self.target.roots += [body.section.id, entry.section.id]
            # If the two differ, the entry function must begin with an SG of its own (44).
            if (entry.section.id, entry.value) == (body.section.id, body.value):
                self.bodies[name] = body
            return
        message = f"cannot make a secure gateway for {show(body.name)}: {problem}"
        raise error("secure-gateway", message, place=str(body.file), symbol=show(body.name))

    def _lay_out(self, reserved: dict[bytes, int]) -> None:
        """New gateways follow the old. A removed one leaves a hole, so its callers fault."""
        end = max((offset + len(GATEWAY) for offset in reserved.values()), default=0)
        new = [name for name in self.bodies if name not in reserved]
        offsets = reserved | {name: end + len(GATEWAY) * i for i, name in enumerate(new)}
        end += len(GATEWAY) * len(new)
        code = bytearray(end + -end % GRANULE)
        for name in self.bodies:
            code[offsets[name] : offsets[name] + len(GATEWAY)] = GATEWAY
            entry = self.exported[name]
            binding = entry.binding  # A weak function has a weak gateway (10).
            entry.define(self.section.id, offsets[name] | 1)
            entry.size, entry.binding = len(GATEWAY), binding
        self.section.contents = bytes(code)
        self.section.relocations = [
            (offsets[name] + 4, JUMP24, body.id, -4) for name, body in self.bodies.items()
        ]

    def place(self, outputs: list[OutputSection]) -> bool:
        """Keep the published addresses, and return whether that took a new layout."""
        if not self.bodies:
            return False
        home = outputs[self.section.output - 1] if self.section.live else None
        if home is None or (home.orphan and home.start is None):
            name = show(SECTION_NAME)
            advice = (
                "place them in non-secure callable memory, with a rule in the script or with"
                f" --section-start={name}=ADDRESS"
            )
            raise error(
                "secure-gateway", f"the secure gateways, {name}, have no address", notes=[advice]
            )
        if self.section.address % GRANULE:  # SUBALIGN overrides a section's own alignment (13).
            raise error(
                "secure-gateway",
                f"the secure gateways are at {self.section.address:#x}, "
                f"which is not a multiple of {GRANULE}",
                place=home.place,
            )
        if not self.published or self.start == self.section.address:
            return False
        self.start = start = self.section.address
        offsets = {
            name: address - 1 - start
            for name, address in self.published.items()
            if name in self.bodies or name not in self.exported
        }
        possible = range(0, LARGEST_TABLE, len(GATEWAY))
        self._lay_out({name: offset for name, offset in offsets.items() if offset in possible})
        return True

    def check_reach(self) -> None:
        """A veneer would put more code in callable memory, outside the padded gateways (9, 13)."""
        least, greatest, _ = self.target.relocations.limits(JUMP24)
        for name, body in self.bodies.items():
            entry = self.exported[name]
            distance = (body.address - entry.address - len(GATEWAY) + 2**31) % 2**32 - 2**31
            is_ours = entry.section.id == self.section.id
            if is_ours and body.section.live and not least <= distance <= greatest:
                raise error(
                    "secure-gateway",
                    f"the gateway of {show(name)}, at {entry.address - 1:#x}, "
                    f"cannot reach the function, at {body.address - 1:#x}",
                    place=str(body.file),
                    notes=[f"place {show(SECTION_NAME)} within 16 MiB of the entry functions"],
                    symbol=show(name),
                )

    def _check_entries(self) -> None:
        """Each name must end up at an SG (45), whatever else defined it: an object or a script."""
        contents: dict[int, bytes] = {}
        for name, entry in self.exported.items():
            section = entry.section
            if section.id not in contents:
                is_loaded = section.live and section.flags & elf.SHF_EXECINSTR
                contents[section.id] = section.contents if is_loaded else b""
            if not contents[section.id].startswith(SG, entry.value & ~1):
                raise error(
                    "secure-gateway",
                    f"the entry function {show(name)} has no gateway: it is not at "
                    f"{show(PREFIX + name)}, and does not begin with an SG instruction",
                    place=str(entry.file),
                    notes=["what overrides an entry function must be cmse_nonsecure_entry too"],
                    symbol=show(name),
                )

    def _compare(self) -> list[Diagnostic]:
        """Compare the final addresses with the published ones."""
        place = show(self.options.in_implib or b"")
        found = []
        for name, address in self.published.items():
            entry = self.exported.get(name)
            if entry is None:
                message = f"the entry function {show(name)} is no longer in the secure code"
                found.append(warning("secure-gateway", message, place=place))
            elif entry.address != address:
                message = f"the gateway of {show(name)} cannot stay at {address - 1:#x}"
                notes = [f"{show(SECTION_NAME)} now starts at {self.section.address:#x}"]
                found.append(Diagnostic("secure-gateway", message, place=place, notes=notes))
        if self.published and not self.options.out_implib:
            for name in self.exported:
                if name not in self.published:
                    message = (
                        f"the entry function {show(name)} is new, but there is no --out-implib"
                    )
                    found.append(warning("secure-gateway", message))
        return found

    def finish(self) -> dict[bytes, bytes]:
        self._check_entries()
        self.target.diagnostics += self._compare()
        path = self.options.out_implib
        return {path: _write_import_library(self.exported, self.target.flags)} if path else {}


def _is_function(symbol: SymbolHandle) -> bool:
    in_code = symbol.section.id >= kinds.FIRST_SECTION
    return in_code and symbol.type == elf.STT_FUNC and bool(symbol.value & 1)


def _read_import_library(path: bytes) -> dict[bytes, int]:
    image = Image(read_file(path), show(path))
    if (image.type, image.machine) != (elf.ET_REL, ArmCpu.machine):
        raise error("secure-gateway", "not an Arm import library", place=image.name)
    names: dict[int, bytes] = {}
    for symbol in image.symbols:
        if symbol.binding == elf.STB_LOCAL:
            continue
        if (symbol.section, symbol.type, symbol.address & 1) != (elf.SHN_ABS, elf.STT_FUNC, 1):
            problem = "is not an absolute Thumb function"
        elif symbol.address in names:
            problem = f"has the address of {show(names[symbol.address])}"
        else:
            names[symbol.address] = symbol.name
            continue
        message = f"not an import library of secure gateways: {show(symbol.name)} {problem}"
        raise error("secure-gateway", message, place=image.name)
    return {name: address for address, name in names.items()}


def _write_import_library(entries: dict[bytes, SymbolHandle], flags: int) -> bytes:
    """A relocatable object that holds only a symbol table and the names in it."""
    writer = ObjectWriter(ArmCpu().object_machine(flags))
    writer.name_sections()
    for name, entry in sorted(entries.items(), key=lambda item: item[1].address):
        writer.add_symbol(name, elf.SHN_ABS, entry.address, entry.size, elf.STT_FUNC, entry.binding)
    return writer.to_bytes()
