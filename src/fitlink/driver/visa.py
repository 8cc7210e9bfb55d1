"""A link whose inputs turn out to be Intel vISA objects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink import visa
from fitlink.diagnostics import error, show

if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs


def link_visa(inputs: Inputs, outcome: Outcome) -> None:
    options = inputs.options
    objects = [(show(path), source.view()) for path, source in inputs.visa]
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
