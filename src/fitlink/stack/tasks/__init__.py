"""The tasks of an RTOS: which they are, what the kernel adds to their stacks, and whether they fit.

All that is known of a kernel is in its file, `kernels/NAME.SYMBOL.toml`, which applies to a program
that has that symbol, or any one of several. So a link that has no kernel reads only the files'
names.
"""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.native.host import builtin_os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.elf.image import Image

# Importing `os` for this would slow every firmware link.
KERNELS = __file__.removesuffix("__init__.py") + "kernels"


def find_kernel_file(image: Image) -> str | None:
    for table in image.sections:
        if table.type != elf.SHT_SYMTAB:
            continue
        names = bytes(image.contents(image.linked_section(table)))
        for file in sorted(builtin_os.listdir(KERNELS)):
            wanted = {name for name in file.encode().split(b".")[1:-1] if name in names}
            if wanted and any(one.name.partition(b".")[0] in wanted for one in image.symbols):
                return f"{KERNELS}/{file}"
    return None
