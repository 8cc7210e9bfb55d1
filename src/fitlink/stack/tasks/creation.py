"""Finding tasks, and the sizes of their stacks, in the calls that create them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from fitlink.stack.facts import Facts
from fitlink.stack.frames.summary import Site, SummarySource
from fitlink.stack.frames.tables import call_targets
from fitlink.stack.frames.values import Argument, Value, members
from fitlink.stack.hints import NamedTuple, TypeAlias
from fitlink.stack.program import Executable
from fitlink.stack.tasks.kernel import Kernel

Callers: TypeAlias = Mapping[int, Sequence[tuple[int, Site]]]


class Creation(NamedTuple):
    """Each call of `creator` makes a task. The values may be in terms of its arguments."""

    creator: int
    function: Value
    size: Value
    unit: int


def find_tasks(
    kernel: Kernel, facts: Facts, source: SummarySource, callers: Callers
) -> dict[int, int | None]:
    """Each task's function, and the smallest stack that it is seen to be given."""
    program, sizes = facts.program, dict[int, list[int]]()
    traced = traced_creations(kernel, facts, source, callers)
    for function, size in (*traced, *recorded_creations(kernel, program)):
        for start in call_targets(program, function).functions:
            if start in program.functions:
                sizes.setdefault(start, []).extend([size] if size else [])
    for name, array in kernel.own_tasks.items():
        stacks = program.objects_named(array)
        for start in facts.find(name):
            if not sizes.get(start):
                sizes[start] = [stack.end - stack.start for stack in stacks]
    return {start: min(sizes[start], default=None) for start in sorted(sizes)}


def recorded_creations(kernel: Kernel, program: Executable) -> Iterator[tuple[Value, int | None]]:
    for pattern, words in kernel.records.items():
        for record in program.objects_named(pattern):
            function = program.read(
                record.start + (words.function - 1) * program.word, program.word
            )
            size = program.read(record.start + (words.size - 1) * program.word, 4)
            yield function, size if isinstance(size, int) else None


def traced_creations(
    kernel: Kernel, facts: Facts, source: SummarySource, callers: Callers
) -> Iterator[tuple[Value, int | None]]:
    """A caller that hands on its own arguments is one more creator."""
    pending = list(listed_creations(kernel, facts, source))
    seen = set(pending)
    while pending:
        creation = pending.pop()
        for caller, site in callers.get(creation.creator, ()):
            passed = (*site.arguments, *site.stacked)
            names = argument_names(source, len(passed))
            given = dict(zip(map(Argument, names), passed, strict=True))
            size = substitute(creation.size, given)
            for function in members(substitute(creation.function, given)):
                if not isinstance(function, Argument):
                    yield function, size * creation.unit if isinstance(size, int) else None
                outer = Creation(caller, function, size, creation.unit)
                if (function in given or size in given) and outer not in seen:
                    seen.add(outer)
                    pending.append(outer)


def listed_creations(kernel: Kernel, facts: Facts, source: SummarySource) -> Iterator[Creation]:
    program = facts.program
    for name, creator in kernel.creators.items():
        names = argument_names(source, max(creator.function, creator.size))
        for start in facts.find(name):
            if start in program.addresses.get(name, ()):
                size = Argument(names[creator.size - 1]) if creator.size else None
                unit = program.word if creator.in_words else 1
                yield Creation(start, Argument(names[creator.function - 1]), size, unit)
            else:
                # A compiler's copy, such as `f.constprop.0`, has lost some of the arguments.
                yield from (
                    Creation(start, Argument(one), None, 1) for one in names[: creator.function]
                )


def argument_names(source: SummarySource, count: int) -> list[str]:
    return [*source.arguments, *(f"word {n}" for n in range(count))][:count]


def substitute(value: Value, given: Mapping[Argument, Value]) -> Value:
    return given.get(value) if isinstance(value, Argument) else value
