"""What the registers around a call show of its callee's type, where no pointer's type is known.

C lets a call reach only a function of the call's type. So the callee takes no argument in a
register that nothing has set, and has a result if the caller tests one.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from fitlink.dwarf.tree import Entry
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.summary import Key
from fitlink.stack.machines.zero_tests import ZERO_TESTS
from fitlink.stack.signatures import declarations as dwarf

if TYPE_CHECKING:
    from fitlink.stack.signatures.matching import Types

ENUMERATION, PROTOTYPED, ENCODING = 0x04, 0x27, 0x3E  # A tag and attributes (DWARF 5, section 7.5).
INTEGERS = (0x02, 0x05, 0x06, 0x07, 0x08)  # Encodings (section 7.8).


class Usage(NamedTuple):
    unset: frozenset[str]  # The registers for arguments that no path to the call has set.
    tests_result: bool


def written(operation: op.Operation) -> tuple[str, ...]:
    match operation:
        case op.Copy(name) | op.Compute(name) | op.Load(name) | op.Signal(_, name):
            return (name,)
        case op.Clobber(names) | op.Trap(names):
            return names
    return ()


class CallRegisters:
    def __init__(self, types: Types) -> None:
        self.types, self.declarations, self.functions = types, types.declarations, types.functions
        self.listing, self.machine = self.functions.listing, self.functions.listing.machine

    def may_fit(self, usage: Usage, callee: int) -> bool:
        if not (found := self.types.entry_at(callee)):
            return True
        declared = self.declarations
        needed = len(list(takewhile(self.is_word, self.parameters(found[0]))))
        # Without its types, as under `-g1`, any function seems to return nothing.
        has_types = needed or PROTOTYPED in declared.original(found[0]).attributes
        is_void = has_types and declared.type_of(found[0]) is dwarf.NO_ENTRY
        is_given = usage.unset.isdisjoint(self.machine.arguments[:needed])
        return is_given and not (is_void and usage.tests_result)

    def parameters(self, function: Entry) -> list[Entry]:
        """Their types. An ellipsis has none."""
        declared, tags = self.declarations, (dwarf.PARAMETER, *dwarf.OPEN_PARAMETERS)
        children = declared.children.get(declared.original(function).offset, [])
        return [declared.type_of(one) for one in children if one.tag in tags]

    def is_word(self, entry: Entry) -> bool:
        """Whether a value of a type is passed in one register, and may not be left unset."""
        is_integer = entry.tag == ENUMERATION or entry.attributes.get(ENCODING) in INTEGERS
        fits = entry.attributes.get(dwarf.SIZE) in range(1, self.machine.word + 1)
        return entry.tag in dwarf.POINTERS or (is_integer and fits)

    def given(self, start: int) -> tuple[str, ...]:
        """A compiler may pass a function more than it declares. gcc then puts a dot in its name."""
        declared, found = self.declarations, self.types.entry_at(start)
        if not found or "." in self.listing.program.name_at(start):
            return self.machine.arguments
        unit, parameters = declared.unit_of(found[0]), self.parameters(found[0])
        result = declared.type_of(found[0])
        # A result that is returned in memory has its address passed.
        is_plain = all(map(self.is_word, parameters)) and (not result.tag or self.is_word(result))
        is_known = is_plain and parameters and dwarf.producer(unit).startswith(b"GNU ")
        return self.machine.arguments[: len(parameters) if is_known else None]

    def usages(self, start: int) -> dict[int, Usage]:
        """By the address of each call of a function."""
        summary, arguments = self.functions[start], self.machine.arguments
        if summary.problems or any(block.is_hidden for block in summary.blocks.values()):
            return {}
        return {
            address: Usage(frozenset(arguments) - held, self.tests_result(start, address))
            for address, held in self.set_at_calls(start).items()
        }

    def set_at_calls(self, start: int) -> dict[int, set[str]]:
        """The registers that have been set on any path to each call."""
        summary = self.functions[start]
        entry = next(iter(summary.blocks))
        states: dict[Key, set[str]] = {entry: set(self.given(start))}
        found: dict[int, set[str]] = {}
        sites = {site.address for site in summary.sites}
        pending = [entry]
        while pending:
            block, held = summary.blocks[key := pending.pop()], states[key].copy()
            for instruction in self.instructions(key[0], block.last):
                held.update(*(written(one) for path in instruction.paths for one in path))
                if instruction.address in sites:
                    found.setdefault(instruction.address, set()).update(held)
                    held.update(self.machine.arguments)  # A helper may leave a result in any.
                for following in (to for at, to in block.exits if at == instruction.address):
                    if following not in states or not held <= states[following]:
                        states.setdefault(following, set()).update(held)
                        pending.append(following)
        return found

    def instructions(self, address: int, last: int) -> Iterator[op.Instruction]:
        while address <= last:
            yield (instruction := self.listing.at(address))
            address = instruction.end

    def tested_for_zero(self, instruction: op.Instruction) -> str | None:
        program, size = self.listing.program, instruction.end - instruction.address
        bits = int.from_bytes(program.bytes_at(instruction.address, size), "little")
        found = ZERO_TESTS[program.cpu.decoder](bits, size)
        return self.machine.numbered[found[0]] if found else None

    def tests_result(self, start: int, site: int) -> bool:
        """Whether the code that follows a call compares its result before it goes elsewhere."""
        call, holders = self.listing.at(site), {self.machine.arguments[0]}
        blocks = self.functions[start].blocks.items()
        last = max((one.last for key, one in blocks if key[0] <= call.end <= one.last), default=0)
        if len(call.paths) > 1 or not any(isinstance(one, op.Call) for one in call.paths[0]):
            return False
        for instruction in self.instructions(call.end, last):
            if len(instruction.paths) > 1:
                return False
            if self.tested_for_zero(instruction) in holders:
                return True
            for operation in instruction.paths[0]:
                match operation:
                    case op.Compare(left, right) if not holders.isdisjoint([left, right]):
                        return True
                    case op.Copy(target, source) if source in holders:
                        holders.add(target)
                    case op.Call() | op.Jump() | op.Branch() | op.Trap() | op.Stop():
                        return False
                    case _:
                        holders.difference_update(written(operation))
        return False
