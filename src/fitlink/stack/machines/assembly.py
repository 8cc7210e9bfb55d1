"""Reading capstone's text, which it produces ten times faster than its structured operands."""

import re
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import capstone  # type: ignore[import-untyped]

from fitlink.stack.frames.operations import Relation

OPERAND = re.compile(r"\[[^\]]*\]!?|\{[^}]*\}(?:\[\w+\])?|[^,\s][^,]*")
RELATIONS: dict[str, Relation] = {
    "eq": "==",
    "ne": "!=",
    "hs": ">=",
    "lo": "<",
    "hi": ">",
    "ls": "<=",
}


class AssemblyLine(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str


def disassemble(
    code: bytes, address: int, architecture: str, *modes: str
) -> Iterator[AssemblyLine]:
    """Yield lines up to the first bytes that capstone does not know."""
    decoder = open_decoder(architecture, modes, threading.get_ident())
    return map(AssemblyLine._make, decoder.disasm_lite(code, address))


@lru_cache(maxsize=64)
def open_decoder(architecture: str, modes: tuple[str, ...], thread: int) -> capstone.Cs:
    """Opening a decoder takes longer than decoding a function, and threads cannot share one."""
    mode = sum(getattr(capstone, f"CS_MODE_{name}") for name in modes)
    return capstone.Cs(getattr(capstone, f"CS_ARCH_{architecture}"), mode)


def split(operands: str) -> list[str]:
    return OPERAND.findall(operands)


def inside(brackets: str) -> list[str]:
    """The parts of `[r0, #4]!` or `{r4, lr}`."""
    return brackets.strip("[]{}!").split(", ")
