"""Write the bundle that `fitlink.compiled` reads. Run it with -S, beside the package."""

import __future__

import ast
import marshal
import sys
import tomllib
from importlib import import_module
from pathlib import Path

PLAIN_LINK = ["cli.ld", "driver.image"]
FUTURE = b"\nfrom __future__ import annotations\n"


def imported_by(names):
    """The modules of fitlink that these add, in the order that their imports ended."""
    known = set(sys.modules)
    for name in names:
        import_module(f"fitlink.{name}")
    return [
        each
        for name, each in sys.modules.items()
        if name.startswith("fitlink.") and name not in known
    ]


def bytecode(path):
    """Apply `from __future__ import annotations`, and leave out the import that it would make."""
    text = path.read_bytes()
    flags = __future__.annotations.compiler_flag if FUTURE in text else 0
    return compile(text.replace(FUTURE, b"\n\n"), str(path), "exec", flags=flags)


def bare_bytecode(module):
    """Its path and code, if it is not compiled. The command reads no annotation or docstring."""
    path = Path(module.__file__).relative_to(Path.cwd())
    if path.suffix != ".py":
        return "", None
    tree = ast.parse(path.read_bytes().replace(FUTURE, b"\n\n"))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    flags = __future__.annotations.compiler_flag
    return path.as_posix(), compile(tree, str(path), "exec", flags=flags, optimize=2)


def main():
    for earlier in Path("fitlink").glob("startup.*.bin"):
        earlier.unlink()  # Or the modules would be imported from it.
    sys.path.insert(0, str(Path.cwd()))
    startup, compiled = import_module("fitlink.startup"), import_module("fitlink.compiled")
    rows = [(each.__name__, *bare_bytecode(each)) for each in imported_by(PLAIN_LINK)]
    parts = {startup.PLAIN_LINK: marshal.dumps(rows)}
    for path in sorted(Path("fitlink").rglob("*.py")):
        if ".".join(path.with_suffix("").parts) not in compiled.POSITIONS:
            parts[path.as_posix()] = marshal.dumps(bytecode(path))
    for path in sorted(Path("fitlink/stack").rglob("*.toml")):
        parts[path.as_posix()] = marshal.dumps(tomllib.loads(path.read_text("utf-8")))
    index, left = {}, sum(map(len, parts.values()))
    for path, part in parts.items():
        folder, _, name = path.rpartition("/")
        index[folder] = index.get(folder, "") + f"\n{name} {left}"
        left -= len(part)
    Path(compiled.BUNDLE).write_bytes(b"".join([marshal.dumps(index), *parts.values()]))


if __name__ == "__main__":
    main()
