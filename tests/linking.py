"""Building small programs, linking them with fitlink or an oracle, and reading the result."""

import atexit
import functools
import io
import shutil
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from support import command, run


@functools.cache
def linker_folder():
    """A folder for `gcc -B`, in which `ld` is the fitlink of this checkout."""
    folder = tempfile.mkdtemp(prefix="fitlink-ld-")
    atexit.register(shutil.rmtree, folder)
    command("ld-dir", folder)
    return folder


def ld(*arguments, **options):
    """Run `ld.fitlink ARGUMENTS`."""
    return run(f"{linker_folder()}/ld", *arguments, **options)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def compile_(name, source, *flags, compiler=None):
    """Write a source file, whose suffix gives its language, and return the name of its object."""
    compiler = compiler or ("g++" if name.endswith(".cc") else "gcc")
    output = Path(name).with_suffix(".o").as_posix()
    run(compiler, "-c", write(name, source + "\n"), "-o", output, *flags)
    return output


def drive(*arguments, compiler="gcc", output="out", **options):
    """Link through a compiler driver, and check that it really was fitlink that linked."""
    result = run(compiler, f"-B{linker_folder()}", *arguments, "-o", output, **options)
    if result.returncode == 0:
        assert b"Linker: fitlink" in Path(output).read_bytes()
    return result


class Elf:
    """An output as pyelftools reads it, so that fitlink does not judge itself."""

    def __init__(self, source="out"):
        data = Path(source).read_bytes() if isinstance(source, (str, Path)) else bytes(source)
        self.file = ELFFile(io.BytesIO(data))
        self.sections = {section.name: section for section in self.file.iter_sections()}
        self.segments = list(self.file.iter_segments())

    def _symbols(self, table):
        found = self.sections[table].iter_symbols() if table in self.sections else ()
        return {symbol.name: symbol for symbol in found if symbol.name}

    @functools.cached_property
    def symbols(self):
        return self._symbols(".symtab")

    @functools.cached_property
    def dynamic_symbols(self):
        return self._symbols(".dynsym")

    def address(self, symbol):
        return self.symbols[symbol]["st_value"]

    def read(self, address, size):
        [offset] = self.file.address_offsets(address, size)
        self.file.stream.seek(offset)
        return self.file.stream.read(size)

    def tags(self, name):
        return [tag for tag in self.sections[".dynamic"].iter_tags() if tag["d_tag"] == name]

    def segments_of(self, kind):
        return [segment for segment in self.segments if segment["p_type"] == kind]
