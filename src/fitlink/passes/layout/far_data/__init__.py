"""Keeping every short relocation within its reach, in an image that is larger than that.

A smaller image cannot go wrong in this way, and pays only for one comparison.
"""

from __future__ import annotations

from fitlink.passes.sections.output_sections import number_outputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.passes.layout.addresses import Layout
    from fitlink.passes.layout.far_data.distances import Distances
    from fitlink.passes.layout.far_data.move import MovableData
    from fitlink.synthetic.contents import TableContents


class FarData:
    """The steps of layout that only a very large image needs."""

    def __init__(self, contents: TableContents) -> None:
        self.contents = contents
        self.target = contents.target
        self.outputs = contents.outputs
        self.moved: list[MovableData] = []
        self.latest: Distances | None = None  # The last round of layout measures the final ones.

    def measure(self) -> Distances:
        from fitlink.passes.layout.far_data.distances import Distances

        return Distances(self.target.relocator, self.contents.tables.eh_frame_hdr)

    def _is_at_risk(self) -> bool:
        reach = self.target.reach
        loaded = [each for each in self.outputs if each.in_memory] if reach else ()
        return any([each.address + each.size >= reach for each in loaded])

    def move_far_data(self, layout: Layout) -> bool:
        """If the conventional layout will not do, change its statements and return True."""
        if layout.script.replaces_default:
            return False
        distances = self.measure() if self._is_at_risk() else None
        if distances and all(each.slack >= 0 or each.has_thunks for each in distances.by_kind()):
            distances = None
        large = self.target.cpu.large_flag
        if distances or (large and [each for each in self.outputs if each.flags & large]):
            from fitlink.passes.layout.far_data.move import move_far_data

            self.moved = move_far_data(layout, distances)
        if self.moved:
            self.outputs[:] = number_outputs(layout.graph, layout.script)
        return bool(self.moved)

    def keep_far_loads_in_got(self) -> bool:
        self.latest = self.measure() if self._is_at_risk() else None
        symbols = self.latest.too_far_to_relax if self.latest else ()
        if symbols:
            self.contents.keep_in_got(sorted(symbols))
        return bool(symbols)

    def report(self, layout: Layout, outcome: Outcome) -> None:
        """Give one error if the image's size defeats any relocations, and what options ask for."""
        options, at_risk = outcome.options, self._is_at_risk()
        if not (at_risk or options.reports or options.far_script):
            return
        distances = (self.latest or self.measure()).by_kind()
        if all(each.slack >= 0 for each in distances) and not (
            options.reports or options.far_script
        ):
            return
        from fitlink.passes.layout.far_data import messages

        if at_risk:
            outcome.add(messages.explain_out_of_range(distances, layout))
        if options.reports:
            outcome.parts += messages.report_parts(distances, self.moved, layout)
        if options.far_script:
            outcome.outputs.write(options.far_script, messages.far_script(self.moved).encode())
