"""Turning what the passes noted into diagnostics. The wording is loaded only if there are any."""

from __future__ import annotations

from fitlink.diagnostics import show
from fitlink.model.handles import SectionHandle
from fitlink.passes.sections.gc_sections import dropped_sections

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import Version
    from fitlink.passes.inputs.load import Loader
    from fitlink.passes.inputs.resolve import Resolver
    from fitlink.passes.layout.segments import Segments
    from fitlink.passes.messages.wording import Explainer
    from fitlink.targets.base import Target


def _explainer(target: Target) -> Explainer:
    from fitlink.passes.messages.wording import Explainer

    return Explainer(target)


def of_definitions(resolver: Resolver, target: Target, outcome: Outcome) -> None:
    if resolver.duplicates:
        explainer = _explainer(target)
        outcome.add(explainer.limited(resolver.duplicates, explainer.duplicate))
    if target.options.warn_common and resolver.common_clashes:
        outcome.add(map(_explainer(target).common_clash, resolver.common_clashes))


def of_garbage(graph: Graph, outcome: Outcome) -> None:
    for number in dropped_sections(graph) if outcome.options.print_gc_sections else ():
        section = SectionHandle(graph, number)
        outcome.remarks.append(
            f"removing unused section '{show(section.name)}' in file '{section.file}'"
        )


def of_libraries(inputs: Loader, versions: list[Version], target: Target, outcome: Outcome) -> None:
    libraries, options = inputs.libraries, target.options
    may_copy = options.copy_relocations and not options.shared
    if oversized := libraries.copy_enlarged(may_copy):
        outcome.add(map(_explainer(target).oversized_common, oversized))
    if mismatches := libraries.tls_mismatches():
        explainer = _explainer(target)
        outcome.add(explainer.limited(mismatches, explainer.tls_mismatch))
    if libraries.is_lenient:
        return
    if libraries.missing:
        outcome.add(_explainer(target).missing_library(*each) for each in libraries.missing.items())
        # A native program would not start, but a cross link's target may have what is not here.
        if inputs.is_cross_link:
            return
    if unmet := libraries.unmet_needs([version.name for version in versions]):
        explainer = _explainer(target)
        outcome.add(explainer.limited(unmet, explainer.unmet_need))


def of_permissions(segments: Segments, inputs: Loader, target: Target) -> None:
    objects = inputs.objects
    lacks_note = target.stack_needs_note and not all(file.has_stack_note for file in objects)
    if target.options.checks_permissions or segments.executable_stack or lacks_note:
        from fitlink.passes.layout.check_permissions import check_permissions

        is_scripted = inputs.script.replaces_default
        inputs.outcome.add(check_permissions(segments, is_scripted, objects, target))


def of_relocations(target: Target, outcome: Outcome) -> None:
    """Report what the relocator has noted, and end the link if there has been any error."""
    outcome.add(target.diagnostics)
    target.diagnostics.clear()
    if problems := target.relocator.problems:
        outcome.add(_explainer(target).relocations(problems))
        problems.clear()
    outcome.stop_on_errors()
