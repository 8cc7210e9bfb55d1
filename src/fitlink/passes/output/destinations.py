"""The files that a link's options ask it to write, and what a failed link leaves of them."""

from __future__ import annotations

from fitlink.files import load_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.outcome import Outcome

STANDARD_OUTPUT = b"-"


def check_destinations(outcome: Outcome) -> None:
    options = outcome.options
    records = filter(None, [options.dependency_file, options.reproduce])
    outcome.outputs.check([*_products(options), *_reports(options), *records])


def remove_results(outcome: Outcome) -> None:
    """After a failure, an earlier link's output or report would look like this link's.

    The dependency file stays, since a makefile may include it.
    """
    options, outputs = outcome.options, outcome.outputs
    stale = [path for path in _reports(options) if path not in outputs.written]
    outputs.remove(_products(options) + [path for path in stale if not _is_linkable(path)])


def map_path(options: Options) -> bytes | None:
    """As in GNU ld, % stands for the output, and a folder gets a map named after it."""
    path, output = options.map, options.output or b"a.out"
    if not path or path == STANDARD_OUTPUT:
        return path
    if b"%" in path:
        return path.replace(b"%", output, 1) + b".map" * path.endswith(b"%")
    from os.path import basename, isdir, join

    return join(path, basename(output) + b".map") if isdir(path) else path


def _is_linkable(path: bytes) -> bool:
    """An object or an archive is no report. It may be an input of a script that was never read."""
    from os import R_OK, access
    from os.path import isfile

    from fitlink.elf import archive, layouts

    if not isfile(path) or not access(path, R_OK):
        return False
    start = load_file(path)[:8].tobytes()
    return start.startswith((layouts.MAGIC, archive.MAGIC, archive.THIN_MAGIC))


def _products(options: Options) -> list[bytes]:
    extras = [path for _, path in options.extra_outputs]
    return [path for path in (options.output, options.out_implib, *extras) if path]


def _reports(options: Options) -> list[bytes]:
    listings = [map_path(options), options.why_extract, *dict.fromkeys(options.reports)]
    paths = [path for path in listings if path != STANDARD_OUTPUT]
    return [path for path in (*paths, options.far_script) if path]
