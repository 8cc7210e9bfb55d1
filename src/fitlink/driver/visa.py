"""A link whose inputs turn out to be Intel vISA objects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink import visa
from fitlink.diagnostics import error, show
from fitlink.model.options.link_kinds import VISA

if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.load import Loader


def link_visa(inputs: Loader, outcome: Outcome) -> None:
    options = outcome.options
    objects = [(show(path), source.view()) for path, source in inputs.visa]
    others = [*map(str, inputs.graph.files[1:]), *map(show, inputs.archives)]
    if others:
        message = (
            f"vISA and ELF cannot be linked together: {objects[0][0]} is vISA, {others[0]} is not"
        )
        raise error("foreign-input", message, files=[objects[0][0], others[0]])
    VISA.check(options)
    if inputs.script.statements:
        raise error("bad-option", "a vISA link takes no script", place=objects[0][0])
    linked = visa.link(objects, options.kernels)
    outcome.listing += [linked.why_live(show(glob)) for glob in options.why_live]
    outcome.add(linked.warnings)
    outcome.stop_on_errors()
    outcome.image = linked.image
    if options.output:
        outcome.outputs.write(options.output, linked.image)
    outcome.finished("link")
