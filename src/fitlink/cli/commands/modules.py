"""List or extract the tree of modules in a TVM library, object or blob.

None of the file's code is run.
"""

import argparse

from fitlink import pack
from fitlink.containers.paths import numbered_path
from fitlink.files import Outputs, make_folder

JSON_VERSION = 1


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="show each module, its size and its imports")
    listing.add_argument("--json", action="store_true", help="print JSON")
    listing.set_defaults(action=list_modules)
    extracting = actions.add_parser("extract", help="write each payload to a file")
    extracting.add_argument("-o", "--output", metavar="DIR", required=True)
    extracting.set_defaults(action=extract)
    for action in (listing, extracting):
        action.add_argument("file", metavar="FILE")
        action.add_argument("--prefix", help="which system library, if the file holds several")


def run(arguments: argparse.Namespace) -> int:
    root = pack.load(arguments.file, prefix=arguments.prefix)
    arguments.action({module: index for index, module in enumerate(root.walk())}, arguments)
    return 0


def list_modules(numbers: dict[pack.Module, int], arguments: argparse.Namespace) -> None:
    imports = {module: [numbers[child] for child in module.imports] for module in numbers}
    if arguments.json:
        import json

        rows = [
            {"kind": one.kind, "size": one.blob.size, "imports": imports[one]} for one in numbers
        ]
        print(json.dumps({"version": JSON_VERSION, "modules": rows}, indent=2))
        return
    for module, index in numbers.items():
        contents = "host code" if module.is_host else f"{module.blob.size} bytes"
        children = ", ".join(map(str, imports[module]))
        print(f"{index}  {module.kind}: {contents}{children and '; imports '}{children}")


def extract(numbers: dict[pack.Module, int], arguments: argparse.Namespace) -> None:
    make_folder(arguments.output)
    outputs = Outputs.made_from([arguments.file])
    for module, index in numbers.items():
        if not module.is_host:
            path = numbered_path(arguments.output, index, module.kind, "bin")
            outputs.write(path, module.blob.write_to)
            print(path)
