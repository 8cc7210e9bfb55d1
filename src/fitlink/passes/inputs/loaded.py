"""What loading hands to the rest of the link."""

from __future__ import annotations

from fitlink import targets
from fitlink.diagnostics import error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import Script, Version
    from fitlink.passes.inputs.gpu_code import GpuPruner
    from fitlink.passes.inputs.mapped_files import Source
    from fitlink.passes.inputs.resolve import Resolver
    from fitlink.passes.inputs.search_paths import Finder
    from fitlink.passes.inputs.shared_libraries import Libraries

STACK_NEEDED = b"__stack_needed"  # A link that names this symbol measures its stack to define it.


class Inputs:
    """The files that were chosen, with every name resolved. `options` do not change from here."""

    def __init__(
        self, finder: Finder, resolver: Resolver, libraries: Libraries, script: Script
    ) -> None:
        self.finder = finder
        self.graph: Graph = finder.graph
        self.options: Options = finder.options
        self.resolver = resolver
        self.libraries = libraries
        self.script = script
        self.machine: tuple[int, int] | None = None
        self.machine_chosen_by = ""
        self.objects: list[InputFile] = resolver.objects
        self.archives: list[bytes] = []  # Their paths.
        self.visa: list[tuple[bytes, Source]] = []
        self.retained_symbols: frozenset[bytes] | None = None  # Of --retain-symbols-file.
        self.reload: Callable[[Outcome], Inputs]  # Loads the same again, for another link.
        self.gpu_pruner: GpuPruner | None = None  # For --keep-gpu.
        self.awaits_bytecode = False  # A plugin was named, and has not been offered the objects.

    @property
    def size(self) -> int:
        """Of all the objects."""
        return self.resolver.size

    @property
    def lacks_layout(self) -> bool:
        """Whether there is no script, for a processor that the default layout cannot serve."""
        machine = None if self.script.replaces_default else self.machine
        return machine is not None and targets.target_class(*machine).needs_plan

    def versions(self) -> list[Version]:
        return [*self._read_versions(self.options.version_scripts), *self.script.versions]

    def listed_symbols(self) -> list[tuple[bytes, bool, bool]]:
        """The patterns of --dynamic-list and its like."""
        lists = self._read_versions(self.options.dynamic_lists + self.options.export_lists)
        if hiding := next((each for each in lists if each.local), None):
            message = "a list of dynamic symbols cannot make any local; use --version-script"
            raise error("script", message, place=hiding.place)
        globs = self.options.exported + self.options.dynamic_globs
        return [(glob, False, False) for glob in globs] + [
            pattern for each in lists for pattern in each.exported
        ]

    def _read_versions(self, names: list[bytes]) -> list[Version]:
        if not names:
            return []
        from fitlink.script.version_parser import read_version_file

        files = map(self.finder.require_script, names)
        return [version for file in files for version in read_version_file(*file)]
