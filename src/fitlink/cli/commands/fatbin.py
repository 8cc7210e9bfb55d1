"""List, extract, create or prune HIP bundles and CUDA fatbins.

FILE is a container, or an object, archive, executable or library that holds some.
"""

import argparse
import sys
from collections.abc import Sequence

from fitlink import containers
from fitlink.files import is_stream

JSON_VERSION = 1


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    listing = actions.add_parser("list", help="show what each GPU architecture costs")
    listing.add_argument("file", metavar="FILE")
    listing.add_argument("--summary", action="store_true", help="leave out the single entries")
    listing.add_argument("--json", action="store_true", help="print JSON")
    listing.set_defaults(action=list_entries)

    extracting = actions.add_parser("extract", help="write one file for each entry")
    extracting.add_argument("file", metavar="FILE")
    extracting.add_argument("-o", "--output", metavar="DIR", required=True)
    extracting.add_argument(
        "--only", metavar="TARGET", action="append", default=[], help="such as gfx90a; repeatable"
    )
    extracting.set_defaults(action=extract)

    creating = actions.add_parser("create", help="make a container")
    creating.add_argument(
        "entries",
        metavar="TARGET=FILE",
        nargs="+",
        type=target_and_file,
        help="TARGET is gfx90a:xnack+, a whole bundle id, sm_90 (a cubin) or compute_90 (PTX)",
    )
    creating.add_argument("-o", "--output", metavar="OUT", required=True)
    creating.add_argument("--compress", action="store_true", help="compress with zstd")
    creating.add_argument("--align", metavar="N", type=int, help="of HIP payloads (default: 4096)")
    creating.add_argument("--no-host", action="store_true", help="add no empty HIP host entry")
    creating.set_defaults(action=create)

    pruning = actions.add_parser("prune", help="drop the code that your GPUs would not load")
    pruning.add_argument("file", metavar="FILE", help="may also be a folder or a wheel")
    pruning.add_argument(
        "--keep",
        metavar="GPU",
        action="append",
        required=True,
        help="such as sm_90 or gfx942; repeatable, or a list with commas",
    )
    pruning.add_argument("-o", "--output", metavar="OUT")
    pruning.add_argument("--in-place", action="store_true", help="replace the input")
    pruning.add_argument("--dry-run", action="store_true", help="only say what would be saved")
    pruning.set_defaults(action=prune)


def run(arguments: argparse.Namespace) -> int:
    arguments.action(arguments)
    return 0


def target_and_file(word: str) -> tuple[str, str]:
    target, _, file = word.partition("=")
    if not target or not file:
        raise argparse.ArgumentTypeError(f"{word!r} is not of the form TARGET=FILE")
    return target, file


def list_entries(arguments: argparse.Namespace) -> None:
    entries = containers.read(arguments.file)
    if arguments.json:
        print_json(entries)
    elif not entries:
        print(f"{arguments.file} holds no GPU code")
    else:
        if not arguments.summary:
            print_entries(entries)
            print()
        print_costs(containers.costs(entries))


def print_json(entries: list[containers.Entry]) -> None:
    import json

    fields = ("target", "architecture", "format", "size", "stored", "compression")
    document = {
        "version": JSON_VERSION,
        "entries": [
            {field: getattr(entry, field) for field in fields} | entry.origin._asdict()
            for entry in entries
        ],
        "architectures": [cost._asdict() for cost in containers.costs(entries)],
    }
    print(json.dumps(document, indent=2))


def print_entries(entries: list[containers.Entry]) -> None:
    print_columns(
        ("entry", "target", "size", "stored", "compression", "container"),
        [
            (index, one.target, one.size, one.stored, one.compression or "none", str(one.origin))
            for index, one in enumerate(entries)
        ],
    )


def print_costs(costs: list[containers.Cost]) -> None:
    stored = sum(cost.stored for cost in costs)
    rows = [(*cost, f"{cost.stored / (stored or 1):6.1%}") for cost in costs]
    entries, size = sum(cost.entries for cost in costs), sum(cost.size for cost in costs)
    print_columns(
        ("architecture", "section", "entries", "size", "stored", " share"),
        [*rows, ("total", "", entries, size, stored, "")],
    )


def print_columns(titles: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
    """One line for each row however narrow the terminal, so that scripts can read it."""
    sides = [">" if isinstance(cell, int) else "<" for cell in rows[0]]
    widths = [max(len(str(cell)) for cell in column) for column in zip(titles, *rows, strict=True)]
    for row in (titles, *rows):
        cells = zip(row, sides, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def extract(arguments: argparse.Namespace) -> None:
    paths = containers.extract(arguments.file, arguments.output, arguments.only)
    print("\n".join(paths) or f"{arguments.file} holds no GPU code")


def create(arguments: argparse.Namespace) -> None:
    containers.create(
        arguments.entries,
        arguments.output,
        compress=arguments.compress,
        alignment=arguments.align,
        host=not arguments.no_host,
    )


def prune(arguments: argparse.Namespace) -> None:
    size, new_size, kept, dropped, warnings = containers.prune(
        arguments.file,
        arguments.keep,
        arguments.output,
        in_place=arguments.in_place,
        dry_run=arguments.dry_run,
    )
    for warning in warnings:
        print(f"fitlink: {warning}", file=sys.stderr)
    if arguments.output and is_stream(arguments.output):
        return  # The table could end up in the pruned file.
    rows = [(name, kept.get(name, 0), dropped.get(name, 0)) for name in sorted({*kept, *dropped})]
    total = ("total", sum(kept.values()), sum(dropped.values()))
    print_columns(("architecture", "kept", "dropped"), [*rows, total])
    verb = "would save" if arguments.dry_run else "saved"
    print(f"\n{verb} {size - new_size} bytes: from {size} to {new_size}")
