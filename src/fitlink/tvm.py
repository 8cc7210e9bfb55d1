"""Makes fitlink the packer and linker of Apache TVM, so that exporting needs no compiler.

TVM is imported only when one of these functions is called. Its objects are typed as `Any`.
"""

import importlib
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

from fitlink import pack
from fitlink.diagnostics import error
from fitlink.pack.linking import link_code_object, link_library

VM_EXECUTABLE = "relax.VMExecutable"
SOURCE_SUFFIXES = (".c", ".cc", ".cpp")
OTHER_FORMATS = (".tar", ".wasm", ".dll", ".dylib", ".o", ".a")
LINKER_OPTION = re.compile(r"-[lL].+|[^-].*\.(a|o|so[.\d]*)")


def export(
    module: Any,
    path: str | os.PathLike[str],
    *,
    addons: Iterable[str | os.PathLike[str]] = (),
    options: Sequence[str] = (),
    cc: str | None = None,
) -> None:
    """Write what `tvm.compile` returned, or any runtime module, as a library that TVM loads.

    The other arguments are those of `export_library`.
    """
    if not isinstance(module, _tvm().runtime.Module | _tvm().runtime.Executable):
        raise error("bad-module", f"expected a compiled TVM module, not {type(module).__name__}")
    module.export_library(
        os.fspath(path),
        fcompile=fcompile,
        fpack_imports=fpack_imports,
        addons=[os.fspath(addon) for addon in addons],
        options=options,
        cc=cc,
    )


def fcompile(
    path: str,
    files: Sequence[str],
    options: Sequence[str] | str | None = None,
    cc: str | None = None,
) -> None:
    """The `fcompile` of `export_library`. Only sources, as TVM's `c` target emits, need `cc`."""
    if path.endswith(OTHER_FORMATS):
        raise error("unknown-form", "fitlink exports only ELF shared libraries", place=path)
    flags, arguments = _split_options([options] if isinstance(options, str) else options or [])
    inputs: list[Any] = [file for file in files if not file.endswith(SOURCE_SUFFIXES)]
    if sources := [file for file in files if file.endswith(SOURCE_SUFFIXES)]:
        # TVM gives its C to a C++ compiler, and some of it is not valid otherwise.
        target = pack.Target("c -xc++", flags=flags, compiler=cc)
        inputs += pack.build(sources, target).objects
    link_library(inputs, path, arguments)


def _split_options(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """Divide a compiler driver's options between the compiler and the linker."""
    flags, arguments = [], []
    words = iter(options)
    for word in words:
        if word.startswith("-Wl,"):
            arguments += word.split(",")[1:]
        elif word == "-Xlinker":
            arguments.append(next(words, ""))
        elif word in ("-l", "-L"):
            arguments += [word, next(words, "")]
        elif LINKER_OPTION.fullmatch(word):
            arguments.append(word)
        else:
            flags.append(word)
    return flags, arguments


def fpack_imports(module: Any, is_system_lib: bool, prefix: str, workspace: str) -> str:
    """The `fpack_imports` of `export_library`: writes the blob's object and returns its path."""
    path = os.path.join(workspace, "devc.o")
    with tempfile.TemporaryDirectory(dir=workspace) as folder:
        tree = _mirror(module, folder)
        triples = (_triple(source) for source in tree if source.kind == "llvm")
        pack.save(
            tree[module], path, system=is_system_lib, prefix=prefix, target=next(triples, None)
        )
    return path


def _mirror(root: Any, folder: str) -> dict[Any, pack.Module]:
    """Make a module of ours for each of TVM's. Large payloads are files in `folder`."""
    tree: dict[Any, pack.Module] = {}
    pending = [root]
    while pending:
        if (source := pending.pop()) not in tree:
            tree[source] = _convert(source, os.path.join(folder, str(len(tree))))
            pending.extend(source.imports)
    for source, module in tree.items():
        module.imports = [tree[child] for child in source.imports]
    return tree


def _convert(source: Any, scratch: str) -> pack.Module:
    if source.is_compilation_exportable():
        return pack.Module(pack.HOST, name=source.kind)
    if source.kind == VM_EXECUTABLE:
        # This one holds the weights. Its file is its payload, and spares the packer's copies.
        source.write_to_file(scratch, "")
        return pack.Module(source.kind, scratch)
    # TVM gives out other payloads only through its packer, which would pack the imports too.
    imports = list(source.imports)
    source.clear_imports()
    try:
        blob = _tvm().get_global_func("runtime.ModulePackImportsToTensor")(source)
    finally:
        for child in imports:
            source.import_module(child)
    return pack.load(blob.numpy())


def _triple(llvm_module: Any) -> str | None:
    found = re.search(r"mtriple\W+([\w.-]+)", llvm_module["_get_target_string"]())
    return found[1] if found else None


def use_for_rocm() -> None:
    """Link the kernels of every later `rocm` build in this process with fitlink, not `ld.lld`."""

    def link(code: bytes) -> bytearray:
        return bytearray(link_code_object([bytes(code)]))

    # TVM registers its own callback when this module is first imported, so that must come first.
    _tvm("tvm.support.rocm")
    _tvm().register_global_func("tvm_callback_rocm_link", link, override=True)


def _tvm(name: str = "tvm") -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as cause:
        raise error(
            "no-tvm", f"cannot import TVM: {cause}", notes=["pip install apache-tvm"]
        ) from None
