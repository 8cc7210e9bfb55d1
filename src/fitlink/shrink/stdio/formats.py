"""The conversions in a format, and the lists of those that each substitution was tested with."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

FLAGS = "-+ #0"
# Each matches at every `%`. What it cannot read, such as `%2$d` or `%'d`, is then on no list.
PRINTF = re.compile(
    rb"%[-+ #0]*(?:\*|\d{1,3})?(?:\.(?:\*|\d{0,3}))?(?P<length>hh|ll|[hlLjzt]?)(?P<letter>.?)", re.S
)
SCANF = re.compile(
    rb"%\*?(?:[1-9]\d{0,2})?(?P<length>hh|ll|[hlLjzt]?)(?P<letter>\[\^?+.[^]]*]|[^[]?)", re.S
)


class Conversions(NamedTuple):
    """`lengths` maps letters to the modifiers that they may have. Any flag or width is allowed."""

    syntax: re.Pattern[bytes]
    lengths: Mapping[str, tuple[str, ...]]

    def first_outside(self, text: bytes) -> bytes | None:
        for found in self.syntax.finditer(text):
            letter, length = found["letter"][:1].decode("latin-1"), found["length"].decode()
            allowed = (each for letters, each in self.lengths.items() if letter in letters)
            if found[0] != b"%%" and not (letter and length in next(allowed, ())):
                return found[0]
        return None


UP_TO_LONG = ("", "hh", "h", "l", "z", "t")
UP_TO_LONG_LONG = (*UP_TO_LONG, "ll", "j")
PRINT_WORDS = Conversions(PRINTF, {"diouxX": UP_TO_LONG, "csp": ("",)})
PRINT_INTEGERS = Conversions(PRINTF, {"diouxX": UP_TO_LONG_LONG, "csp": ("",)})
PRINT_IN_ORDER = Conversions(PRINTF, {**PRINT_INTEGERS.lengths, "aAeEfFgG": ("", "l")})
SCAN_WORDS = Conversions(SCANF, {"diouxXn": ("", "hh", "h", "l"), "cs[": ("",)})
SCAN_INTEGERS = Conversions(SCANF, {"diouxXn": ("", "hh", "h", "l", "ll"), "cs[": ("",)})
