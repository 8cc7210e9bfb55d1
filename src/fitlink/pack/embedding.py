"""What is to be embedded and under which names: the description that every form is written from."""

import re

from fitlink.diagnostics import error
from fitlink.pack.blob import Blob

DEFAULT_ALIGNMENT = 16
LARGEST_ALIGNMENT = 1 << 28
SIZE_WIDTH = 8

SECTION = r"[A-Za-z0-9_.$,-]+"
# Tools give these a meaning of their own. Bytes in the first kind would be dropped or zeroed.
RESERVED_SECTION = (
    r"\.([slt]?bss|tdata|rela?|note|(preinit|init|fini)_array|ctors|dtors|got|plt|eh_frame)(\..*)?"
    r"|\.(symtab|strtab|shstrtab|dynsym|dynstr|dynamic|interp|comment|group|debug_.*)"
)


class Embedding:
    """`size_symbol` names a 64-bit integer that holds the blob's size.

    `register` names a function that is called at start-up with the symbol's name and address.
    Either may be empty, as may `section`.
    """

    def __init__(
        self,
        blob: Blob,
        symbol: str,
        *,
        size_symbol: str = "",
        section: str = "",
        alignment: int = DEFAULT_ALIGNMENT,
        register: str = "",
    ) -> None:
        if not 0 < alignment <= LARGEST_ALIGNMENT or alignment & (alignment - 1):
            message = f"alignment {alignment} is not a power of two up to {LARGEST_ALIGNMENT}"
            raise error("bad-alignment", message)
        if section and not re.fullmatch(SECTION, section):
            raise error(
                "bad-section", f"section {section!r} must consist of letters, digits and _.$,-"
            )
        if section and re.fullmatch(RESERVED_SECTION, section):
            raise error("bad-section", f"section {section} is reserved and cannot hold a blob")
        self.blob = blob
        self.symbol = symbol
        self.size_symbol = size_symbol
        self.section = section
        self.alignment = alignment
        self.register = register

    def check_symbols(self, valid: str, reserved: str, form: str) -> None:
        """Refuse any symbol that the pattern `valid` does not match, or that `reserved` does."""
        names = [self.symbol, *filter(None, [self.size_symbol, self.register])]
        for name in names:
            if not re.fullmatch(valid, name) or re.fullmatch(reserved, name):
                raise error("bad-symbol", f"{name!r} cannot name a symbol in {form}", symbol=name)
            if names.count(name) > 1:
                raise error("bad-symbol", f"{name!r} is given to two symbols", symbol=name)
