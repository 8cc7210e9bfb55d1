"""The summaries of decoded functions. A callee is walked before its caller goes on."""

from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.summary import Summary
from fitlink.stack.frames.values import Argument, Field, Value, members
from fitlink.stack.frames.walk import walk_function
from fitlink.stack.machines import machine_for
from fitlink.stack.program import Executable

# A chain of calls may be far longer than Python lets its own recursion be.
MOST_NESTED_WALKS = 50


class NestedTooDeeplyError(Exception):
    """It abandons the walks that are under way. Each is begun again, the innermost first."""


class Functions:
    """The summary of each function, made when it is first wanted."""

    def __init__(self, program: Executable) -> None:
        self.listing = Disassembly(program, machine_for(program.image))
        self.arguments = self.listing.machine.arguments
        # What is taken to hold of a function that is not known, or whose walk is under way.
        self.conventional = Summary(preserved=self.listing.machine.preserved)
        self.summaries: dict[int, Summary] = {}
        self.unfinished: list[int] = []  # Each waits for the summary of the next.
        self.nested_walks = 0
        # For each of them, the callers that took it to return; and those that were wrong to.
        self.hasty: dict[int, list[int]] = {}
        self.misled: list[int] = []

    def __getitem__(self, start: int) -> Summary:
        if start in self.summaries:
            return self.summaries[start]
        self.begin(start)
        while self.unfinished:
            self.nested_walks = 0
            try:
                self.finish()
            except NestedTooDeeplyError:
                continue
        # A call that does not return may be followed by any code at all.
        misled, self.misled = self.misled, []
        for caller in dict.fromkeys(misled):
            del self.summaries[caller]
            self.__getitem__(caller)
        return self.summaries[start]

    def of_callee(self, start: int) -> Summary:
        if start not in self.summaries:
            self.begin(start)
            self.finish()
        elif start in self.hasty and start != self.unfinished[-1]:
            self.hasty[start].append(self.unfinished[-1])
        return self.summaries[start]

    def begin(self, start: int) -> None:
        """Until it is done, a function that is called again is taken to keep the convention."""
        self.summaries[start] = self.conventional
        self.unfinished.append(start)
        self.hasty[start] = []

    def finish(self) -> None:
        if self.nested_walks == MOST_NESTED_WALKS:
            raise NestedTooDeeplyError
        self.nested_walks += 1
        summary = self.walk(self.unfinished[-1])
        self.nested_walks -= 1
        start = self.unfinished.pop()
        self.summaries[start] = summary
        self.find_called_arguments(summary)
        callers = self.hasty.pop(start)
        if not summary.returns:
            self.misled += callers

    def walk(self, start: int) -> Summary:
        return walk_function(self.listing, start, self.of_callee, self.conventional)

    def find_called_arguments(self, summary: Summary) -> None:
        names = self.arguments
        called: list[Value] = []
        for site in summary.sites:
            if not isinstance(site.target, int):
                called.append(site.target)
            elif wanted := self.summaries[site.target].called_arguments:
                called += [site.arguments[names.index(name)] for name in wanted]
        summary.called_arguments = frozenset(
            one.register
            for value in called
            for one in members(value)
            if isinstance(one, Argument | Field) and one.register in names
        )
