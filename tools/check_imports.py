"""Check the structure of the source: the contracts in pyproject.toml, cycles and folder sizes.

import-linter reads only Python's imports, so its graph is given Cython's as well: the
`cython.cimports` lines of a module, and the `cimport` lines of its .pxd.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import grimp
from importlinter.application.app_config import settings
from importlinter.application.ports.building import GraphBuilder
from importlinter.application.use_cases import lint_imports
from importlinter.configuration import configure

SOURCE = Path("src")
PACKAGE = "fitlink"
MOST_MODULES = 20
CIMPORT = re.compile(
    r"^ *from (?:cython\.cimports\.(\S+) import|(\S+) cimport) (\([^)]*\)|.*)", re.MULTILINE
)


class ReadyGraph(GraphBuilder):
    """Hands import-linter a graph that is already built."""

    def __init__(self, graph: grimp.ImportGraph) -> None:
        self.graph = graph

    def build(self, *arguments: object, **keywords: object) -> grimp.ImportGraph:
        return self.graph


def module_name(path: Path) -> str:
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


def source_files() -> list[Path]:
    return sorted(path for path in (SOURCE / PACKAGE).rglob("*") if path.suffix in (".py", ".pxd"))


def import_graph() -> grimp.ImportGraph:
    """Imports in functions and under TYPE_CHECKING count like any other."""
    graph = grimp.build_graph(PACKAGE, cache_dir=None)
    modules = {module_name(path) for path in source_files()}
    for path in source_files():
        importer, text = module_name(path), path.read_text()
        for match in CIMPORT.finditer(text):
            origin = match[1] or match[2]
            named = [f"{origin}.{name}" for name in re.findall(r"\w+", match[3])]
            for imported in [name for name in named if name in modules] or [origin]:
                if imported in modules and imported != importer:
                    graph.add_import(
                        importer=importer,
                        imported=imported,
                        line_number=text.count("\n", 0, match.start()) + 1,
                        line_contents=match[0],
                    )
    return graph


def mutual_imports(graph: grimp.ImportGraph) -> Iterator[str]:
    for module in sorted(graph.modules):
        for other in sorted(graph.find_modules_directly_imported_by(module)):
            if module < other and graph.direct_import_exists(importer=other, imported=module):
                yield f"{module} and {other} import each other"


def crowded_folders() -> Iterator[str]:
    modules = {path.with_suffix("") for path in source_files()}
    for folder, count in Counter(module.parent for module in modules).items():
        if count > MOST_MODULES:
            yield f"{folder} holds {count} modules, and {MOST_MODULES} is the most"


def main() -> int:
    sys.path.insert(0, str(SOURCE))
    graph = import_graph()
    problems = [*mutual_imports(graph), *crowded_folders()]
    configure()
    settings.configure(GRAPH_BUILDER=ReadyGraph(graph))
    contracts_hold = lint_imports(no_logo=True)
    for problem in problems:
        print(problem)
    return 0 if contracts_hold and not problems else 1


if __name__ == "__main__":
    sys.exit(main())
