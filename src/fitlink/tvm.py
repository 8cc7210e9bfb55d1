"""Makes fitlink the packer and linker of Apache TVM, so that exporting needs no compiler.

TVM is imported only when one of these functions is called. Its objects are typed as `Any`.
"""

import ctypes
import functools
import importlib
import os
import re
import tarfile
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO

from fitlink import pack
from fitlink.diagnostics import ArgumentError, Diagnostic, error
from fitlink.files import Outputs
from fitlink.pack.compilers import Compiler
from fitlink.pack.linking import LibraryLink, link_code_object

VM_EXECUTABLE = "relax.VMExecutable"
SOURCE = re.compile(r".*\.(c|cc|cp|cpp|cxx|c\+\+|C|CPP|cu|i|ii|s|S|sx|ll|bc)", re.S)
GENERATED_SOURCE = re.compile(r"lib\d+\.c|.*devc\.c")
OTHER_FORMATS = (".wasm", ".dll", ".dylib", ".o", ".a")
LINKER_OPTION = re.compile(r"-[lL].+|[^-].*\.(a|o|so[.\d]*)")
# These add nothing to a link. What any other means for one, only the compiler can say.
COMPILING_OPTION = re.compile(
    r"-([OgDUIWm]|std=|fno-|fvisibility|ffp-).*|-(f(PIC|pic|fast-math|unroll-loops)|shared|pthread|w)"
)
RUNTIME_SYMBOL = re.compile(r"TVM.*|_Z[A-Z]*N[KR]*3tvm.*")


def export(
    module: Any,
    path: str | os.PathLike[str],
    *,
    addons: Iterable[str | os.PathLike[str]] | None = None,
    workspace_dir: str | os.PathLike[str] | None = None,
    options: Sequence[str] | str | None = None,
    cc: str | None = None,
    cwd: str | os.PathLike[str] | None = None,
    ccache_env: Mapping[str, str] | None = None,
) -> None:
    """Write what `tvm.compile` returned, or any runtime module, as a library that TVM loads.

    The other arguments are those of `export_library`.

        fitlink.tvm.export(tvm.compile(model, target="llvm"), "model.so", addons=["extra.cc"])
    """
    if not isinstance(module, _tvm().runtime.Module | _tvm().runtime.Executable):
        message = f"expected a compiled TVM module, not {type(module).__name__}"
        raise ArgumentError(Diagnostic("bad-module", message), arguments=["module"])
    if isinstance(addons, str | bytes | os.PathLike):
        raise TypeError("addons must be a list")
    module.export_library(
        os.fspath(path),
        fcompile=fcompile,
        fpack_imports=functools.partial(fpack_imports, cc=cc),
        addons=[os.fspath(addon) for addon in addons or ()],
        workspace_dir=workspace_dir and os.path.abspath(workspace_dir),
        options=_as_list(options),
        cc=cc,
        cwd=cwd,
        ccache_env=ccache_env,
    )


def fcompile(
    path: str,
    files: Sequence[str] | str,
    options: Sequence[str] | str | None = None,
    cc: str | None = None,
    cwd: str | os.PathLike[str] | None = None,
    ccache_env: Mapping[str, str] | None = None,
) -> None:
    """The `fcompile` of `export_library`. It takes the arguments of TVM's `create_shared`.

    A compiler is run only for sources, for `cc`, or for an option that only it understands. It then
    says what else the link needs, and fitlink does the link.

        module.export_library("model.so", fcompile=fitlink.tvm.fcompile, options=["-lz"])
    """
    if path.endswith(OTHER_FORMATS):
        problem = Diagnostic(
            "unknown-form", "fitlink exports only ELF shared libraries", place=path
        )
        raise ArgumentError(problem, arguments=["path"])
    folder = os.fspath(cwd or "")
    path, *files = (os.path.join(folder, each) for each in [path, *_as_list(files)])
    if path.endswith(".tar"):
        _write_archive(path, files)
        return
    flags, arguments, sources = _split_options(_as_list(options))
    sources = [*filter(SOURCE.fullmatch, files), *(os.path.join(folder, each) for each in sources)]
    objects: list[str | bytes] = [file for file in files if not SOURCE.fullmatch(file)]
    link = LibraryLink(folder=folder, is_provided=_is_provided)
    if sources or cc or not all(map(COMPILING_OPTION.fullmatch, flags)):
        compiler = _compiler(cc, flags, folder, ccache_env)
        for source in map(os.path.abspath, sources):
            # Some of the C that TVM writes is valid only as C++.
            language = ["-xc++"] if GENERATED_SOURCE.fullmatch(os.path.basename(source)) else []
            link.labels[len(objects)] = b"<object of %s>" % os.fsencode(source)
            objects.append(compiler.compile_file(source, *language))
        link.before, link.after = compiler.link_arguments("-shared", *_for_linker(arguments))
    else:
        link.before = arguments
        link.add_runtime(objects)
    link.run(objects, path)


def _as_list(words: Sequence[str] | str | None) -> list[str]:
    return [words] if isinstance(words, str) else list(words or ())


def _split_options(options: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Divide a compiler driver's options into its own, the linker's, and sources."""
    flags, arguments, sources = [], [], []
    words = iter(options)
    for word in words:
        if word.startswith("-Wl,"):
            arguments += word.split(",")[1:]
        elif word == "-Xlinker":
            arguments.append(next(words, ""))
        elif word in ("-l", "-L"):
            arguments += [word, next(words, "")]
        elif word in ("-I", "-D", "-U"):
            flags.append(word + next(words, ""))
        elif word == "-include":
            flags += [word, next(words, "")]
        elif LINKER_OPTION.fullmatch(word):
            arguments.append(word)
        elif SOURCE.fullmatch(word) and not word.startswith("-"):
            sources.append(word)
        else:
            flags.append(word)
    return flags, arguments, sources


def _for_linker(arguments: Sequence[str]) -> list[str]:
    """A driver puts -L ahead of its own folders only if it is given as -L."""
    words = iter(arguments)
    joined = (word + next(words, "") if word == "-L" else word for word in words)
    return [
        part for word in joined for part in ([word] if word[:2] == "-L" else ["-Xlinker", word])
    ]


def _compiler(
    cc: str | None, flags: Sequence[str], folder: str, ccache_env: Mapping[str, str] | None
) -> Compiler:
    """The one that TVM would choose."""
    target = pack.Target("c", flags=flags, compiler=cc or _tvm("tvm.support.cc").get_cc())
    compiler = Compiler(target, ["g++"], ["-fPIC"])
    compiler.folder = folder or None
    if ccache_env is not None:
        compiler.launcher, compiler.environment = ["ccache"], {**os.environ, **ccache_env}
    return compiler


def _is_provided(name: str, is_native: bool) -> bool:
    """Whether the process that loads the library will have a symbol, as far as this one shows."""
    return hasattr(ctypes.CDLL(None), name) if is_native else bool(RUNTIME_SYMBOL.fullmatch(name))


def _write_archive(path: str, files: Sequence[str]) -> None:
    """TVM's `.tar` holds the unlinked files, and whoever loads it links them."""
    names = {os.path.basename(file): file for file in files}
    if len(names) < len(files):
        raise error("bad-option", "two of the files to store have the same name", place=path)

    def write(output: BinaryIO) -> None:
        with tarfile.open(fileobj=output, mode="w|gz", dereference=True) as archive:
            for name, file in names.items():
                archive.add(file, name)

    Outputs.made_from(files).write(path, write)


def fpack_imports(
    module: Any, is_system_lib: bool, prefix: str, workspace: str, cc: str | None = None
) -> str:
    """The `fpack_imports` of `export_library`: writes the blob's object and returns its path.

    The object is for the machine of the host code. If that is C, it is for the compiler `cc`.

        module.export_library("model.so", fpack_imports=fitlink.tvm.fpack_imports)
    """
    path = os.path.join(workspace, "devc.o")
    with tempfile.TemporaryDirectory(dir=workspace) as folder:
        tree = _mirror(module, folder)
        host = next((each for each in tree.values() if each.is_host), None)
        if host and (like := _host_object(module, workspace, cc)):
            host.objects = [like]
        pack.save(tree[module], path, system=is_system_lib, prefix=prefix, blob_only=True)
    return path


def _host_object(module: Any, workspace: str, cc: str | None) -> str | bytes | None:
    """An object with the machine and the ABI of the host code, which TVM has just written."""
    for index, member in enumerate(module._collect_dso_modules()):
        if member.kind != "c" and os.path.exists(path := os.path.join(workspace, f"lib{index}.o")):
            return path
    return _compiler(cc, [], "", None).compile("")[0] if cc else None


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


def use_for_rocm() -> None:
    """Link the kernels of every later `rocm` build in this process with fitlink, not `ld.lld`.

    Call it once, before compiling:

        fitlink.tvm.use_for_rocm()
    """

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
