"""The summaries of decoded functions. A callee is walked before its caller goes on."""

from collections.abc import Generator
from typing import Any

from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.summary import Summary
from fitlink.stack.frames.values import Argument, Field, Value, members
from fitlink.stack.frames.walk import FunctionWalk
from fitlink.stack.machines import machine_for
from fitlink.stack.program import Executable


class Functions:
    """The summary of each function, made when it is first wanted."""

    def __init__(self, program: Executable) -> None:
        self.listing = Disassembly(program, machine_for(program.image))
        self.arguments = self.listing.machine.arguments
        self.summaries: dict[int, Summary] = {}

    def __getitem__(self, start: int) -> Summary:
        walks: list[tuple[int, Generator[int, Summary, Summary]]] = []
        wanted: int | None = start
        answer: Any = None
        # For each function that is being walked, the callers that took it to return.
        hasty: dict[int, list[int]] = {}
        misled: list[int] = []
        while walks or wanted is not None:
            if wanted in self.summaries:
                answer = self.summaries[wanted]
                if wanted in hasty and wanted != walks[-1][0]:
                    hasty[wanted].append(walks[-1][0])
            elif wanted is not None:
                # Until it is done, a function that is called again is taken to keep the convention.
                self.summaries[wanted] = Summary(preserved=self.listing.machine.preserved)
                walks.append((wanted, self.walk(wanted)))
                answer, hasty[wanted] = None, []
            if not walks:
                break
            try:
                wanted = walks[-1][1].send(answer)
            except StopIteration as done:
                wanted = walks.pop()[0]
                self.summaries[wanted] = done.value
                self.find_called_arguments(done.value)
                misled += (one for one in hasty.pop(wanted) if not done.value.returns)
        # A call that does not return may be followed by any code at all.
        for caller in dict.fromkeys(misled):
            del self.summaries[caller]
            self.__getitem__(caller)
        return self.summaries[start]

    def walk(self, start: int) -> Generator[int, Summary, Summary]:
        return FunctionWalk(self.listing, start).run()

    def find_called_arguments(self, summary: Summary) -> None:
        names = self.arguments
        called: list[Value] = []
        for site in summary.sites:
            if isinstance(site.target, int):
                wanted = self.summaries[site.target].called_arguments
                called += [site.arguments[names.index(name)] for name in wanted]
            else:
                called.append(site.target)
        summary.called_arguments = frozenset(
            one.register
            for value in called
            for one in members(value)
            if isinstance(one, Argument | Field) and one.register in names
        )
