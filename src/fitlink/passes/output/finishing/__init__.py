"""Finishing a firmware image: filling gaps, storing checksums and writing several formats.

All the work is done on the ELF file in memory, and the other formats are cut from the result. So
the file that a debugger loads and the image that is flashed cannot differ.
"""

from __future__ import annotations

from fitlink.diagnostics import LinkError, error
from fitlink.passes.output import flash_formats
from fitlink.passes.output.finishing.checksums import store_checksums
from fitlink.passes.output.finishing.load_image import LoadImage
from fitlink.passes.output.finishing.uf2 import as_uf2
from fitlink.passes.output.hex_records import as_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.passes.output.headers import OutputFile


def finish_image(file: OutputFile, elf_file: bytes, outcome: Outcome) -> dict[str, bytes]:
    """Return the finished image in each format that the options ask for."""
    options = outcome.options
    forms = [options.format or "elf", *(form for form, _ in options.extra_outputs)]
    if "uf2" in forms and options.uf2_family is None:
        notes = ["name it with --uf2-family, or pass 0 for a boot loader that wants none"]
        raise error("bad-option", "a UF2 file needs the family of its device", notes=notes)

    image = LoadImage(file, elf_file, options.gap_fill or 0)
    try:
        if options.checksums or options.gap_fill is not None:
            image.require_fixed_bytes()
        if options.gap_fill is not None:
            image.fill_gaps(image.start, image.end)
        store_checksums(image, options.checksums)
    except LinkError as failure:  # A trial link goes on, since its layout is not final.
        outcome.add(failure.diagnostics)
    outcome.stop_on_errors()
    return {form: _convert(image, form, outcome) for form in dict.fromkeys(forms)}


def _convert(image: LoadImage, form: str, outcome: Outcome) -> bytes:
    if form == "elf":
        return image.as_elf()
    pieces = image.pieces()
    sections = sorted(pieces, key=lambda section: section.load_address)
    if form == "binary":
        binary = bytearray([image.fill]) * flash_formats.spread(sections, outcome)
        for section, data in pieces.items():
            binary[section.offset : section.offset + len(data)] = data
        return bytes(binary)
    flash_formats.pack(sections)
    if form == "uf2":
        runs = [(section.load_address, data) for section, data in pieces.items()]
        return as_uf2(runs, outcome.options.uf2_family or 0, image.fill)
    packed = b"".join(pieces[section] for section in sections)
    return as_records(form, sections, packed, image.file.entry & 0xFFFF_FFFF)
