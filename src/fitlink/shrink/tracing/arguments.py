"""Every constant that can reach one argument of a function, through any chain of wrappers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from fitlink.elf import constants as elf
from fitlink.shrink.tracing.calls import Tracer, Transfer, neighbours_that_may_enter
from fitlink.shrink.tracing.program import Reference, TrialProgram, Unproved
from fitlink.shrink.tracing.values import Argument, Location
from fitlink.stack.program import Extent


class ArgumentFinder:
    def __init__(self, program: TrialProgram) -> None:
        self.program = program
        self.trace = cache(lambda function: Tracer(program, function))

    def constants(
        self, function: Extent, location: Location, what: str
    ) -> Iterator[tuple[int, int]]:
        """Each value with the address of a call that passes it. `what` names it in a failure."""
        pending = [(function, location)]
        seen = set(pending)
        while pending:
            callee, location = pending.pop()
            for caller, transfer in self._transfers_to(callee):
                value = (
                    transfer.state.argument(location) if transfer.target == callee.start else None
                )
                for each in sorted(value, key=repr) if value else [None]:
                    if isinstance(each, int):
                        yield each, transfer.address
                    elif not isinstance(each, Argument):
                        place = self.program.place(transfer.address)
                        raise Unproved(f"{place} passes {what} that is not constant")
                    elif (caller, each.location) not in seen:
                        seen.add((caller, each.location))
                        pending.append((caller, each.location))

    def _transfers_to(self, callee: Extent) -> Iterator[tuple[Extent, Transfer]]:
        """There is no other way in: its address goes nowhere but into these calls and jumps."""
        program = self.program
        if callee.start in program.entered_from_outside:
            raise Unproved(
                f"{callee.name} is named or kept by an option or the script, so others may call it"
            )
        callers = dict.fromkeys(neighbours_that_may_enter(program, callee))
        for reference in program.references_to(callee.start, callee.end):
            caller = program.function_at(reference.site)
            if _is_own_label(reference, callee, caller):
                continue
            if caller is None or reference.site not in self.trace(caller).direct:
                raise self._address_taken(callee, reference.site)
            callers[caller] = None
        for caller in callers:
            tracer = self.trace(caller)
            if program.executable.thumb_bit and {callee.start, callee.start | 1} & tracer.computed:
                raise self._address_taken(callee, caller.start)
            for transfer in tracer.transfers.values():
                if callee.start <= transfer.target < callee.end:
                    yield caller, transfer

    def _address_taken(self, callee: Extent, site: int) -> Unproved:
        return Unproved(f"{self.program.place(site)} takes the address of {callee.name}")


def _is_own_label(reference: Reference, function: Extent, user: Extent | None) -> bool:
    """A label that the function's own code or its table of cases refers to."""
    if reference.symbol.type == elf.STT_FUNC:
        return False
    if user == function and reference.symbol.name.startswith(b".L"):
        return True
    is_inside = reference.target > function.start + 1
    return is_inside and user in (None, function)
