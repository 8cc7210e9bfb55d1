"""--keep-gpu: pruning each object's GPU containers before the link reads the object."""

from __future__ import annotations

from fitlink.containers.pruning.hosts import plan_elf
from fitlink.containers.pruning.pieces import chunks
from fitlink.containers.pruning.tally import Tally
from fitlink.diagnostics import Diagnostic, show
from fitlink.passes.inputs.mapped_files import Source, source_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph


class GpuPruner:
    def __init__(self, graph: Graph, gpus: list[bytes]) -> None:
        self.graph = graph
        self.tally = Tally(map(show, gpus))

    def prune(self, file: InputFile, source: Source) -> Source:
        data = source.view()
        pieces = plan_elf(data, str(file), self.tally)
        return source_of(self.graph, b"".join(chunks(data, pieces))) if pieces else source

    def finish(self) -> list[Diagnostic]:
        """A build may give the option to all its links, so one without GPU code is no error."""
        tally = self.tally
        return tally.finish("--keep-gpu") if tally.kept or tally.dropped else tally.warnings
