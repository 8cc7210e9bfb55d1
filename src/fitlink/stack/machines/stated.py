"""The build attributes of an image, which say what the encodings that extensions share mean."""

from collections.abc import Callable

from fitlink.elf.image import Image
from fitlink.model.files import InputFile
from fitlink.targets.attributes import read_attributes


def stated_attributes(
    image: Image, section_name: bytes, vendor: bytes, form_of: Callable[[int], int]
) -> dict[int, int | bytes]:
    section = image.section(section_name)
    file = InputFile(image.name.encode(errors="backslashreplace"))
    file.attributes = bytes(image.contents(section)) if section else b""
    return read_attributes(file, vendor, form_of)
