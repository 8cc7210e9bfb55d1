"""Choosing among the substitutions: each must be proved, and must make a trial link smaller."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError, show
from fitlink.model.handles import find_symbol
from fitlink.model.outcome import Outcome
from fitlink.shrink import loaded_bytes
from fitlink.shrink.exclusions import excluded_sections
from fitlink.shrink.helper_objects import helper_object
from fitlink.shrink.stdio.builds import fingerprint, tested_fingerprints
from fitlink.shrink.stdio.routines import ROUTINES
from fitlink.shrink.stdio.substitutions import SUBSTITUTIONS, Substitution
from fitlink.shrink.tracing.arguments import ArgumentFinder
from fitlink.shrink.tracing.program import Unproved

if TYPE_CHECKING:
    from fitlink.model.handles import SymbolHandle
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.shrink.choices import Choices, TrialLinker
    from fitlink.shrink.tracing.program import TrialProgram

LONGEST_FORMAT = 1 << 16


def candidates(inputs: Inputs) -> list[Substitution]:
    """Those that are asked for and whose engine is loaded."""
    return [
        each
        for each in SUBSTITUTIONS
        if each.technique in inputs.options.shrink and _defined(inputs, each.engine)
        if not each.optional_part or each.optional_part in inputs.options.undefined
    ]


def with_substitutions(choices: Choices, new: list[Substitution], program: TrialProgram) -> Choices:
    """A new substitute replaces an engine's earlier one, and is itself no longer replaced."""
    freed = {name for each in new if each.substitute for name in (each.engine, each.substitute)}
    kept = [each for each in choices.substitutions if each.engine not in freed]
    choices = replace(choices, substitutions=(*kept, *new))
    if any(each.helpers for each in new):
        return replace(choices, objects=(helper_object(b"<printf>", program.image, ROUTINES),))
    return choices


class Chooser:
    def __init__(self, linker: TrialLinker, program: TrialProgram, choices: Choices) -> None:
        self.linker, self.program, self.choices = linker, program, choices
        self.finder = ArgumentFinder(program)
        self.formats = cache(self._read_formats)
        self.excluded = excluded_sections(program.inputs, Outcome(program.inputs.options))
        # Dead code counts in the choice, and is then reported as its own technique's saving.
        self.dropping = tuple({"dead-code"}.intersection(program.inputs.finder.options.shrink))
        self.size = _size(linker.arranged(choices, self.dropping))
        self.whole_size = _size(linker.arranged(choices))

    def choose(self, wanted: list[Substitution]) -> Choices:
        live = [each for each in wanted if _output_of(self.program.inputs, each.engine)]
        if not self.program.inputs.options.gc_sections:
            for each in live:
                self._stop(each, "nothing would be dropped without --gc-sections")
            return self.choices
        everything = replace(self.choices, substitutions=tuple(e for e in live if e.substitute))
        loaded = self.linker.resolved(everything).graph
        tested = [each for each in live if fingerprint(loaded, each) in tested_fingerprints()]
        for each in live:
            is_family = _is_alias(self.program.inputs, each) or each.helpers
            if not is_family and not any(one.engine == each.engine for one in tested):
                self._stop(each, f"{show(each.engine)} is of a library that was not tested")
        groups: dict[str, list[Substitution]] = {}
        for each in live:
            groups.setdefault(each.name.partition(">")[2], []).append(each)
        for group in groups.values():
            proved = [each for each in group if each in tested and self._is_proved(each)]
            # An optional part serves every engine, so it goes only if none of them needs it.
            if proved and (proved == group or not group[0].optional_part):
                self._try(proved)
        return self.choices

    def _stop(self, substitution: Substitution, reason: str) -> None:
        technique = substitution.technique
        self.choices = self.choices.stopped(technique, f"{technique} kept whole: {reason}")

    def _is_proved(self, substitution: Substitution) -> bool:
        names = filter(None, (substitution.engine, substitution.optional_part))
        symbols = filter(None, (_defined(self.program.inputs, name) for name in names))
        if any(symbol.section.id in self.excluded for symbol in symbols):
            self._stop(substitution, "--shrink-exclude names it")
            return False
        if substitution.conversions is None:
            return True
        try:
            formats = self.formats(substitution.engine, substitution.format_argument)
        except Unproved as failure:
            self._stop(substitution, str(failure))
            return False
        for text, site in formats.items():
            if conversion := substitution.conversions.first_outside(text):
                self._stop(substitution, f"{self.program.place(site)} uses {show(conversion)}")
                return False
        return True

    def _read_formats(self, engine: bytes, argument: int) -> dict[bytes, int]:
        """Every format that can reach an engine, with a call that passes it."""
        program, formats = self.program, dict[bytes, int]()
        symbol = _defined(program.inputs, engine)
        function = symbol and program.function_at(program.start_of(symbol))
        assert function, "its code has been recognised"
        register = program.machine.arguments[argument]
        for address, site in self.finder.constants(function, register, "a format"):
            text, end, _ = program.constant_bytes(address, LONGEST_FORMAT).partition(b"\0")
            if not end:
                raise Unproved(f"{program.place(site)} passes a format that is not constant")
            formats.setdefault(text, site)
        return formats

    def _try(self, new: list[Substitution]) -> None:
        choices = with_substitutions(self.choices, new, self.program)
        engines = {each.engine for each in choices.substitutions if each.substitute}
        if engines & set(choices.wanted):  # Formats were proved for one step, and not for two.
            return
        try:
            trial = self.linker.arranged(choices, self.dropping)
        except LinkError as failure:
            self._stop(new[0], f"a smaller one does not link: {failure.diagnostics[0].message}")
            return
        for each in new:
            home = _output_of(self.program.inputs, each.engine)
            for name in filter(None, (each.substitute, *each.helpers.values())):
                if _output_of(trial, name) not in (home, None):
                    self._stop(each, f"the script would put {show(name)} in another section")
                    return
        if (size := _size(trial)) < self.size:
            whole_size = _size(self.linker.arranged(choices)) if self.dropping else size
            self.choices = choices.saving(new[0].technique, self.whole_size - whole_size)
            self.size, self.whole_size = size, whole_size


def _defined(inputs: Inputs, name: bytes) -> SymbolHandle | None:
    symbol = find_symbol(inputs.graph, name)
    return symbol if symbol and symbol.defined else None


def _is_alias(inputs: Inputs, substitution: Substitution) -> bool:
    """newlib-nano has newlib's names, all for one engine that is already the integer one."""
    names = {name for each in SUBSTITUTIONS for name in (each.engine, each.substitute)}
    engine = _defined(inputs, substitution.engine)
    others = filter(None, (_defined(inputs, name) for name in names - {substitution.engine, b""}))
    is_shared = engine and any(other.address == engine.address for other in others)
    return bool(is_shared and not substitution.optional_part)


def _output_of(inputs: Inputs, name: bytes) -> bytes | None:
    """The name of the output section that holds a symbol, if it is live."""
    symbol = _defined(inputs, name)
    number = symbol.section.output if symbol and symbol.section.live else 0
    return next((each.name for each in inputs.script.outputs() if number == each.number > 0), None)


def _size(inputs: Inputs) -> int:
    return loaded_bytes(list(inputs.script.outputs()))
