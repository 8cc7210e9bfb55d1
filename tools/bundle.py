"""Write the bundle of bytecode that `fitlink.startup` loads. Run it with -S, beside the package."""

import __future__

import ast
import marshal
import sys
from importlib import import_module
from pathlib import Path

EVERY_LINK = ["cli.ld", "driver.image"]
SOME_LINKS = [
    "elf.image",
    "passes.inputs.needed_libraries",
    "passes.sections.sort_order",
    "driver.trials",
    "stack.check",
    "stack.tasks",
    "targets.aarch64.target",
    "targets.amdgpu.target",
    "targets.arm.target",
    "targets.riscv.target",
    "targets.x86_64.target",
]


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


def bytecode(module, root):
    """Its path and code, if it is not compiled. Nothing on a link's path reads annotations."""
    path = Path(module.__file__)
    if path.suffix != ".py":
        return "", None
    tree = ast.parse(path.read_text())
    tree.body = [each for each in tree.body if getattr(each, "module", "") != "__future__"]
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    relative = str(path.relative_to(root))
    flags = __future__.annotations.compiler_flag
    return relative, compile(tree, relative, "exec", flags=flags, optimize=2)


def main():
    sys.path.insert(0, str(Path.cwd()))
    startup = import_module("fitlink.startup")
    at_once = [(each.__name__, *bytecode(each, startup.ROOT)) for each in imported_by(EVERY_LINK)]
    places, tail = {}, b""
    for module in imported_by(SOME_LINKS):
        relative, code = bytecode(module, startup.ROOT)
        if code:
            tail = marshal.dumps(code) + tail
            places[module.__name__] = relative, len(tail)
    Path(startup.BUNDLE).write_bytes(marshal.dumps((at_once, places)) + tail)


if __name__ == "__main__":
    main()
