"""Deciding whether initial data can be packed, and where it is then unpacked."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError, show
from fitlink.elf import constants as elf
from fitlink.elf.packed_data import DESTINATION, PACKED, pack
from fitlink.model import kinds
from fitlink.model.handles import find_symbol
from fitlink.model.outcome import Outcome
from fitlink.plan import load_plan
from fitlink.shrink.data import routines
from fitlink.shrink.data.formulas import Formulas
from fitlink.shrink.data.packing import Packing, Redirection, script_words
from fitlink.shrink.data.reset import ways_in
from fitlink.shrink.data.start_up import CopiesInALoop, Run
from fitlink.shrink.exclusions import excluded_sections
from fitlink.shrink.helper_objects import Routine, helper_object
from fitlink.shrink.tracing.calls import Tracer, neighbours_that_may_enter
from fitlink.shrink.tracing.program import Reference, TrialProgram, Unproved
from fitlink.stack import firmware
from fitlink.stack.frames.operations import Instruction, Load

if TYPE_CHECKING:
    from fitlink.model.handles import SymbolHandle
    from fitlink.model.statements import OutputSection
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.shrink.choices import Choices, TrialLinker

TECHNIQUE = "data"
LEAST_GAIN = 160  # The routine takes up to 116 bytes.
SOME_STACK = 0xDEAD_0000  # For a run that does not begin at reset.
MOST_PADDING = 4096  # That alignment may add to how far a symbol moves.


def may_pack(inputs: Inputs) -> bool:
    """Whether a trial link is worth its time."""
    is_copied = any(each.load_region_name or each.load_start for each in inputs.script.outputs())
    return TECHNIQUE in inputs.options.shrink and is_copied


def choose_packing(linker: TrialLinker, program: TrialProgram, choices: Choices) -> Choices:
    """`program` was linked with the choices so far."""
    caller = find_symbol(program.graph, routines.UNPACK)
    is_called = caller is not None and not caller.defined
    is_required = caller is not None and is_called and bool(caller.flags & kinds.REQUIRED)
    copied = [
        each
        for each in program.outputs
        if each.stored and each.size and each.load_address != each.address
        if each.name == b".data" or not is_called
    ]
    gains = {each: each.size - len(pack(_contents(program, each))) for each in copied}
    section = max(gains, key=gains.__getitem__, default=None)
    if section is None or (gains[section] < LEAST_GAIN and not is_required):
        return choices
    try:
        return Packer(program, section).choose(linker, choices, is_called=is_called)
    except Unproved as failure:
        reason = str(failure)
    except LinkError as failure:
        reason = f"the link would fail: {failure.diagnostics[0].message}"
    return choices.stopped(TECHNIQUE, f"{show(section.name)} kept whole: {reason}")


def _contents(program: TrialProgram, section: OutputSection) -> bytes:
    return program.executable.bytes_at(section.address, section.size) + bytes(-section.size % 4)


def _stored_size(program: TrialProgram) -> int:
    return sum(each.size for each in program.outputs if each.stored)


class Packer:
    def __init__(self, program: TrialProgram, section: OutputSection) -> None:
        self.program, self.section = program, section
        self.image = range(section.load_address, section.load_address + section.size + 1)
        self.words = script_words(program.inputs.script)
        # An input's own symbol names what lies there, and not the image that may follow it.
        self.mentions = [
            each
            for each in program.references_to(self.image.start, self.image.stop)
            if not each.symbol.section.file.number
        ]
        self.used: set[int] = set()

    def choose(self, linker: TrialLinker, choices: Choices, *, is_called: bool) -> Choices:
        program, section = self.program, self.section
        self._check_section()
        later = [each for each in program.inputs.script.outputs() if each.number > section.number]
        empty = [each.name for each in later if self._is_loaded_with(each)]
        packing = Packing((section.name, *empty))
        routine = routines.unpacker(is_thumb=bool(program.executable.thumb_bit))
        beside = program.image.entry
        if not is_called:
            packing, routine, beside = self._replace_copy(packing, routine)
        unpacker = helper_object(b"<unpacker>", program.image, [routine], [PACKED])
        choices = replace(choices, packing=packing, objects=(*choices.objects, unpacker))
        trial = linker.program(choices)
        self._check_placing(trial, routine, beside)
        if not is_called:
            self._check_values(trial)
        Formulas(program).check_lengths(section, self.used)
        return choices.saving(TECHNIQUE, _stored_size(program) - _stored_size(trial))

    def _is_loaded_with(self, other: OutputSection) -> bool:
        """As picolibc's `.tdata` is, whose load address its script checks."""
        shift = self.section.load_address - self.section.address
        is_there = other.load_address in self.image and other.load_address - other.address == shift
        return is_there and not other.size and bool(other.load_region_name)

    def _check_section(self) -> None:
        program, section = self.program, self.section
        inputs = program.inputs
        if program.image.word_size != 4 or section.address % 4:
            raise Unproved("it is not aligned to a word, in a 32-bit program")
        plan = inputs.options.plan
        plan = plan and load_plan(os.fsdecode(plan) if isinstance(plan, bytes) else plan)
        if plan and (plan.memory or plan.buffer):
            raise Unproved("a plan may move it")
        if section.overlay or section.flags & elf.SHF_TLS or inputs.options.spill:
            raise Unproved("it is an overlay or a thread's data, or sections may spill into it")
        if [each.name for each in inputs.script.outputs()].count(section.name) > 1:
            raise Unproved("another section has its name")
        excluded = excluded_sections(inputs, Outcome(inputs.options))
        if any(each.id in excluded for each in section.inputs()):
            raise Unproved("--shrink-exclude names a part of it")
        if abs(section.address - section.load_address) <= 2 * (section.size + MOST_PADDING):
            raise Unproved("it is loaded too near to where it runs")
        for name in (name for each in inputs.finder.options.checksums for name in each.symbols()):
            symbol = find_symbol(program.graph, name)
            if symbol is None or self._is_bound(symbol):
                continue
            if (
                symbol.address in self.image
                or 0 <= symbol.address - section.address <= section.size
            ):
                raise Unproved(f"a checksum uses {show(name)}")

    def _replace_copy(self, packing: Packing, routine: Routine) -> tuple[Packing, Routine, int]:
        """Also return the address of code that runs when the routine does."""
        program, run = self.program, self._find_copy()
        self.used = set(run.used)
        self._check_other_uses(run)
        moved = [_redirection(each, DESTINATION) for each in self.mentions if each.site in run.used]
        words = tuple(number for number, each in enumerate(self.words) if each.address in run.used)
        packing = replace(packing, words=words)
        if run.copy_call and not run.from_reset:
            call = _redirection(run.copy_call, routine.name)
            return replace(packing, redirections=(*moved, call)), routine, run.copy_call.site
        handler = self._reset_vector()
        moved += [_redirection(each, routines.RESET) for each in ways_in(program, handler, run)]
        is_entry = program.image.entry & ~1 == handler.target
        packing = replace(packing, redirections=tuple(moved), entry=routines.RESET * is_entry)
        return packing, routines.unpacker_at_reset(handler.symbol.name), handler.target

    def _find_copy(self) -> Run:
        """Several symbols may have the load address by chance, so each is tried as the source."""
        start, candidates = self.image.start, defaultdict[bytes, set[int]](set)
        for word in self.words:
            if (word.result, word.size) == (start, 4):
                candidates[b""].add(word.address)
        for each in sorted(self.mentions, key=lambda each: self._is_bound(each.symbol)):
            if each.target == start:
                candidates[each.symbol.name].add(each.site)
        failures = []
        for sources in candidates.values():
            try:
                return self._find_call(sources) or self._run_from_reset(sources)
            except Unproved as failure:
                failures.append(failure)
        raise failures[0] if failures else Unproved("no code refers to its load address")

    def _find_call(self, sources: set[int]) -> Run | None:
        """A `memcpy` of just this section can be replaced, whatever comes before it."""
        failures = []
        for function in dict.fromkeys(filter(None, map(self.program.function_at, sorted(sources)))):
            run = Run(self.program, self.section, sources, from_reset=False)
            try:
                run.prove(function.start, SOME_STACK)
            except (Unproved, CopiesInALoop) as failure:
                failures.append(failure)
            else:
                if run.copy_call and function.start <= run.copy_call.site < function.end:
                    return run
        if not self.program.executable.thumb_bit:
            reasons = (each for each in failures if isinstance(each, Unproved))
            raise next(reasons, Unproved("start-up code does not copy it with memcpy"))
        return None

    def _reset_vector(self) -> Reference:
        vectors = firmware.find_vectors(self.program.image)
        handler = None if vectors is None else self.program.by_site.get(vectors + 4)
        if handler is None:
            raise Unproved(
                "start-up code does not copy it with memcpy, and there is no reset vector"
            )
        return handler

    def _run_from_reset(self, sources: set[int]) -> Run:
        program, handler = self.program, self._reset_vector()
        top = firmware.word_at(program.image, handler.site - 4)
        run = Run(program, self.section, sources, from_reset=True)
        run.prove(handler.target, top)
        is_proved = run.used_stack and any(0 < top - place <= 4 for place in run.stack)
        is_clear = not 0 < top - self.section.address < self.section.size + 32
        if not (is_clear and (is_proved or program.share_memory(top - 4, self.section.address))):
            raise Unproved("the first stack is in another memory, which may be off at reset")
        return run

    def _check_other_uses(self, run: Run) -> None:
        """The image is about to go, and the sites that named it are about to change."""
        program = self.program
        names = {each.symbol.id for each in self.mentions if each.site in run.used}
        for each in self.mentions:
            if each.site not in run.used and (
                each.symbol.id in names or not self._bounds_neighbour(each, run)
            ):
                raise Unproved(f"{program.place(each.site)} uses {show(each.symbol.name)} too")
        for word in self.words:
            if word.address not in run.used and word.result in self.image[:-1]:
                raise Unproved(f"{word.place} holds its load address too")
        for site, reader in run.used.items():
            self._check_readers(run, site)
            self._check_runs_once(run, reader)

    def _is_bound(self, symbol: SymbolHandle) -> bool:
        """Whether a symbol only happens to be at the image, as the start or end of a neighbour."""
        number = symbol.section.output
        homes = (each for each in self.program.inputs.script.outputs() if each.number == number > 0)
        home = next(homes, self.section)
        return home is not self.section and 0 <= symbol.address - home.address <= home.size

    def _bounds_neighbour(self, use: Reference, run: Run) -> bool:
        """Whether code takes a bound only as that. `_etext` may also stand for the image.

        So it must name the neighbour's other end too, and not the section's own ends.
        """
        program, section = self.program, self.section
        if not self._is_bound(use.symbol):
            return False
        others = [
            each.symbol
            for each in program.references
            if each.section.id == use.section.id and each.symbol.flags & kinds.SCRIPTED
            if each.symbol.id != use.symbol.id
        ]
        is_start_up = any(0 <= each - use.section.address < use.section.size for each in run.visits)
        ends = section.address, section.address + section.size
        if not is_start_up and any(each.address in ends for each in others):
            return False
        is_start = use.target == self.image.start
        return not is_start or any(
            each.section.output == use.symbol.section.output for each in others
        )

    def _check_readers(self, run: Run, site: int) -> None:
        """No code but that of the run reads the word that holds the load address."""
        program, home = self.program, self.program.sections.at(site)
        if home and home.flags & elf.SHF_EXECINSTR:
            functions = program.executable.code.between(home.address, home.address + home.size)
            readers = [
                address
                for function in functions
                for address, instruction in program.instructions(function).items()
                if address not in run.visits and _loads_literal(instruction, site)
            ]
        else:
            ran = {program.function_at(address) for address in run.visits}
            output = program.image.section_at(site)
            readers = [
                each.site
                for each in program.references_to(output.address if output else site, site + 1)
                if program.sections.at(each.target) is home
                and program.function_at(each.site) not in ran
                and each.site not in run.words_read
            ]
        if readers:
            raise Unproved(f"{program.place(readers[0])} may read its load address too")

    def _check_runs_once(self, run: Run, reader: int) -> None:
        """A loop that ran again would copy the section onto itself, and not restore it."""
        program = self.program
        if not run.from_reset:
            return
        function, handler = program.function_at(reader), self._reset_vector().target
        while function and function.start != handler:
            references = program.references_to(function.start, function.start + 1)
            callers = {each.site for each in references} | {
                transfer.address
                for caller in neighbours_that_may_enter(program, function)
                for transfer in Tracer(program, caller).transfers.values()
                if transfer.target == function.start
            }
            if len(callers) != 1 or not callers <= run.visits.keys():
                raise Unproved(f"{function.name} may copy it again")
            function = program.function_at(callers.pop())

    def _check_placing(self, trial: TrialProgram, routine: Routine, beside: int) -> None:
        """Nothing else may move far, as whatever is placed by the load address would."""
        program, reach = self.program, self.section.size + MOST_PADDING
        loads = {
            each.name: each.load_address for each in trial.outputs if each.stored and each.size
        }
        for each in program.outputs:
            if (
                each.stored
                and each.size
                and abs(loads.get(each.name, each.load_address) - each.load_address) > reach
            ):
                raise Unproved(f"the script places {show(each.name)} by its load address")
        for name in (PACKED, routine.name):
            symbol = find_symbol(trial.graph, name)
            home = next(
                (each for each in trial.outputs if symbol and each.number == symbol.section.output),
                None,
            )
            if home is None:
                raise Unproved(f"nothing calls {show(routine.name)}")
            is_readable = not home.flags & trial.executable.cpu.execute_only_flag
            is_in_place = home.stored and home.load_address == home.address
            if not (is_readable and is_in_place and trial.share_memory(home.address, beside)):
                raise Unproved(f"the script would put {show(name)} apart from the start-up code")

    def _check_values(self, trial: TrialProgram) -> None:
        program, reach = self.program, self.section.size + MOST_PADDING
        for each in program.references:
            if each.symbol.section.file.number or each.site in self.used:
                continue
            symbol = find_symbol(trial.graph, each.symbol.name)
            if symbol and abs(symbol.address - each.symbol.address) > reach:
                name = show(symbol.name)
                raise Unproved(
                    f"{program.place(each.site)} uses {name}, which its load address sets"
                )
        for old, new in zip(self.words, script_words(trial.inputs.script), strict=True):
            if old.address not in self.used and abs(new.result - old.result) > reach:
                raise Unproved(f"{old.place} holds a number that its load address sets")


def _loads_literal(instruction: Instruction, site: int) -> bool:
    loads = (each for path in instruction.paths for each in path if isinstance(each, Load))
    return any(
        isinstance(each.base, int)
        and isinstance(each.offset, int)
        and each.base + each.offset == site
        for each in loads
    )


def _redirection(reference: Reference, new: bytes) -> Redirection:
    section, symbol = reference.section, reference.symbol
    if symbol.binding == elf.STB_LOCAL:
        raise Unproved(f"{show(symbol.name)} is not a global symbol")
    return Redirection(section.file.label, section.index, reference.offset, symbol.name, new)
