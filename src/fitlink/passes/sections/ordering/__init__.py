"""Putting hot code together: --symbol-ordering-file and --call-graph-profile-sort.

The chosen sections move to the front of the rule that takes them, and the rest keep their order.
Those of the symbol file come before those of the call graph.

    lists       reads the files of symbols and of calls
    lookup      finds the sections that names stand for, and the calls that objects record
    call_graph  orders sections by the calls between them
"""

from __future__ import annotations

from fitlink.diagnostics import error
from fitlink.model.members import Members
from fitlink.model.statements import Rule
from fitlink.passes.sections.ordering.call_graph import order_by_calls
from fitlink.passes.sections.ordering.lists import Lists
from fitlink.passes.sections.ordering.lookup import Ranks, recorded_calls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.diagnostics import Diagnostic
    from fitlink.model.graph import Graph
    from fitlink.model.statements import OutputSection
    from fitlink.passes.inputs.loaded import Inputs

# The pieces of each make one function or one list, whether or not a script keeps them.
ORDER_MATTERS = b".init .fini .ctors .dtors .preinit_array .init_array .fini_array .eh_frame"


def order_sections(inputs: Inputs, outputs: list[OutputSection]) -> list[Diagnostic]:
    """Identical code must be folded already, so that a name stands for the copy that is kept."""
    graph, options = inputs.graph, inputs.options
    if options.symbol_order and options.call_graph:
        message = "--symbol-ordering-file cannot be combined with --call-graph-ordering-file"
        raise error("bad-option", message)
    lists, ranks = Lists(inputs), Ranks(graph)
    if options.symbol_order:
        ranks.add(lists.sections(options.symbol_order))
    if options.call_graph:
        ranks.add(order_by_calls(graph, lists.calls(options.call_graph)))
    elif options.sorts_by_profile:
        ranks.add(order_by_calls(graph, recorded_calls(graph)))
    fixed = ORDER_MATTERS.split()
    for output in outputs:
        if output.name not in fixed:
            _reorder(graph, output, ranks)
    return lists.warnings if options.warn_symbol_order else []


def _reorder(graph: Graph, output: OutputSection, ranks: Ranks) -> None:
    rules = [rule for rule in output.rules if _may_reorder(rule)]
    chosen = [ranks.take(rule.members) for rule in rules]
    donors = [rule for rule, sections in zip(rules, chosen, strict=True) if sections]
    if donors and output.name == b".text" and not output.place:
        # The default layout's rules for hot and cold code are a guess, and a profile is not.
        front = Rule([selector for rule in donors for selector in rule.selectors])
        front.members = Members(graph, *ranks.sort([each for part in chosen for each in part]))
        output.commands.insert(output.commands.index(rules[0]), front)
        return
    for rule, sections in zip(rules, chosen, strict=True):
        if sections:
            rule.members.replace(ranks.sort(sections) + rule.members.to_list())


def _may_reorder(rule: Rule) -> bool:
    """What a script keeps or sorts is likely to be a table."""
    is_sorted = any(selector.sort not in ((), ("none",)) for selector in rule.selectors)
    return not (rule.keep or rule.file_sort or is_sorted)
