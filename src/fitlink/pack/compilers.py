"""The built-in builders. Each runs the user's compiler, and leaves all linking to fitlink."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fitlink.api.linking import link
from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.pack.building import Target, split_command
from fitlink.pack.linking import link_code_object
from fitlink.pack.module import HOST, Module

SOURCE_NAME = re.compile(r"[^\n;{}]+\.(c|cc|cpp|cxx|cl|i|s|S|ll|bc)")
CLANGS = ["clang", *(f"clang-{version}" for version in range(30, 13, -1))]
ENTRIES = (b"Reset_Handler", b"_start", b"main")
CORTEX_M_RAM = 0x20000000
RISCV_RAM = 0x80000000

# It defines no global pointer, since no start-up code is there to load one.
RAM_SCRIPT = """
SECTIONS {
  . = %#x;
  .text : { KEEP(*(.vectors .isr_vector)) *(.text .text.*) }
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
  .ARM.exidx : { PROVIDE(__exidx_start = .); *(.ARM.exidx*) PROVIDE(__exidx_end = .); }
  .data : { *(.data .data.* .sdata .sdata.*) }
  .bss : { *(.sbss .sbss.* .bss .bss.* COMMON) }
  PROVIDE(end = .);
}
"""


class Compiler:
    """The target's own compiler, or else the first of `candidates` that is installed."""

    folder: str | None = None  # In which it runs.
    environment: Mapping[str, str] | None = None
    launcher: Sequence[str] = ()  # Such as ccache.

    def __init__(
        self, target: Target, candidates: Sequence[str], flags: Sequence[str], triple: str = ""
    ) -> None:
        chosen = target.compiler or next(filter(shutil.which, candidates), None)
        if not chosen:
            message = f"found no compiler for {target.kind}"
            note = f"install {candidates[0]}, or name one with Target(compiler=...)"
            raise error("no-compiler", message, notes=[note])
        self.name = chosen
        self.command = [chosen] if os.path.isfile(chosen) else split_command(chosen)
        # A gcc is made for one target. Clang, and what wraps it, must be told.
        if triple and not any("gcc" in os.path.basename(word) for word in self.command):
            self.command.append(f"--target={triple}")
        self.command += ["-O2", *flags, *target.flags, *([] if target.assertions else ["-DNDEBUG"])]

    def run(self, *arguments: str, text: bytes = b"") -> str:
        command = [*self.launcher, *self.command, *arguments]
        try:
            result = subprocess.run(
                command,
                input=text,
                capture_output=True,
                check=False,
                cwd=self.folder,
                env=self.environment,
            )
        except OSError as cause:
            raise error("no-compiler", f"cannot run {command[0]}: {cause.strerror}") from None
        said = result.stderr.decode(errors="backslashreplace")
        if result.returncode:
            raise error("compiler-failed", f"{shlex.join(command)} failed", notes=said.splitlines())
        return said

    def compile(self, source: object) -> list[bytes]:
        units = source if isinstance(source, list | tuple) else [source]
        if not units:
            raise error("bad-source", "there is no source to build")
        return list(map(self._compile_unit, units))

    def _compile_unit(self, unit: object) -> bytes:
        if isinstance(unit, os.PathLike) or (isinstance(unit, str) and SOURCE_NAME.fullmatch(unit)):
            # The dot keeps a name such as "-x.c" from being read as an option.
            return self.compile_file(os.path.join(".", unit))
        if not isinstance(unit, str | bytes):
            raise error("bad-source", f"expected source text or a path, not {unit!r}")
        language = [] if any(flag.startswith("-x") for flag in self.command) else ["-xc"]
        return self.compile_file("-", *language, text=os.fsencode(unit))

    def compile_file(self, path: str, *flags: str, text: bytes = b"") -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "unit.o")
            self.run("-c", *flags, path, "-o", str(output), text=text)
            if not output.exists():
                raise error("compiler-failed", f"{self.name} wrote no object")
            return output.read_bytes()

    def _link_command(self, *arguments: str) -> list[str]:
        lines = self.run("-###", "-xnone", *arguments).splitlines()
        return [word for line in lines if line.startswith(" ") for word in shlex.split(line)]

    def link_arguments(self, *flags: str) -> tuple[list[str], list[str]]:
        """What the compiler would give to its linker before the objects, and after them."""
        words = self._link_command(*flags, os.devnull)
        if os.devnull not in words:
            raise error("compiler-failed", f"{self.name} -### does not show how it would link")
        objects = words.index(os.devnull)
        return words[1:objects], [
            "--push-state",
            "--as-needed",
            "-lm",
            "--pop-state",
            *words[objects + 1 :],
        ]

    def libraries(self, suffixes: Sequence[str], *flags: str) -> Iterator[str]:
        """The installed ones among the libraries that the compiler would give to its linker."""
        words = self._link_command(os.devnull, *flags)
        folders = [word[2:] for word in words if word.startswith("-L")]
        for word in dict.fromkeys(words):
            if word.startswith("-l") and word != "-lgcc_s":
                names = [f"{at}/lib{word[2:]}{suffix}" for at in folders for suffix in suffixes]
            else:
                names = [word] if word.endswith(".a") and not word.startswith("-") else []
            if found := next(filter(os.path.isfile, names), None):
                yield os.path.realpath(found)
            elif names and word in self.command:
                raise error("missing-library", f"cannot find {word}")


def flag_value(target: Target, prefix: str) -> str:
    values = [flag.removeprefix(prefix) for flag in target.flags if flag.startswith(prefix)]
    return values[-1] if values else ""


def build_host(source: object, target: Target) -> Module:
    """Objects for a shared library, and the compiler's run-time libraries that they may need."""
    if target.script or target.link_args:
        raise error(
            "bad-target", "host code is linked when it is saved, so it takes no script or link_args"
        )
    if not target.compiler:
        target.compiler = os.environ.get("CC")
    compiler = Compiler(target, ["cc", "gcc", *CLANGS], ["-fPIC"])
    objects = compiler.compile(source)
    libraries = compiler.libraries([".so", ".a"], "-shared", "-lstdc++", "-lm")
    return Module(HOST, objects=[*objects, *libraries])


def build_cortex_m(source: object, target: Target) -> Module:
    chosen = flag_value(target, "-mcpu=") or flag_value(target, "-march=")
    flags = ["-mthumb", *([] if chosen else ["-mcpu=cortex-m0"])]
    compiler = Compiler(target, ["arm-none-eabi-gcc", *CLANGS], flags, "arm-none-eabi")
    return build_firmware(source, target, compiler, CORTEX_M_RAM)


def build_riscv(source: object, target: Target) -> Module:
    architecture = flag_value(target, "-march=") or "rv32imac"
    wide = architecture.startswith("rv64")
    flags = [f"-march={architecture}", "-mcmodel=medany"]
    if not flag_value(target, "-mabi="):
        flags.append(
            "-mabi=lp64" if wide else "-mabi=ilp32e" if "32e" in architecture else "-mabi=ilp32"
        )
    gccs = ["riscv64-unknown-elf-gcc", "riscv32-unknown-elf-gcc", "riscv-none-elf-gcc"]
    triple = "riscv64-unknown-elf" if wide else "riscv32-unknown-elf"
    return build_firmware(source, target, Compiler(target, gccs + CLANGS, flags, triple), RISCV_RAM)


def build_firmware(source: object, target: Target, compiler: Compiler, ram: int) -> Module:
    """An executable. Without a script it lies wholly in RAM, for a host to load and call."""
    objects = compiler.compile(source)
    libraries = list(compiler.libraries([".a"], "-nostartfiles", "-lm", "-lnosys"))
    script = target.script or (RAM_SCRIPT % ram + entry_of(objects)).encode()
    linked = link([*objects, *libraries], args=target.link_args, script=script)
    return Module(target.kind, bytes(linked.image))


def entry_of(objects: list[bytes]) -> str:
    defined = {
        symbol.name
        for data in objects
        for symbol in Image(data).symbols
        if symbol.section != elf.SHN_UNDEF and symbol.binding != elf.STB_LOCAL
    }
    return next((f"ENTRY({name.decode()})" for name in ENTRIES if name in defined), "")


def build_amdgpu(source: object, target: Target) -> Module:
    """A code object, as `hipModuleLoadData` takes it."""
    if not flag_value(target, "-mcpu="):
        raise error("bad-target", "amdgpu needs a processor, as in 'amdgpu -mcpu=gfx942'")
    flags = ["-nogpulib", "-fPIC"]
    objects = Compiler(target, [*CLANGS, "amdclang"], flags, "amdgcn-amd-amdhsa").compile(source)
    script = ["-T", os.fspath(target.script)] if target.script else []
    return Module(target.kind, link_code_object(objects, [*script, *target.link_args]))
