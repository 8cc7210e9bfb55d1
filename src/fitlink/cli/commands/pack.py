"""Embed a file's bytes in an object, a library, C source or LLVM IR.

The suffix of OUT picks the form: .o, .so, .c or .ll. A program reads any of them as

    extern const unsigned char NAME[];
    extern const unsigned long long NAME_size;
"""

import argparse

from fitlink.pack import embed
from fitlink.pack.embedding import DEFAULT_ALIGNMENT


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE")
    add("-o", "--output", metavar="OUT", required=True)
    add("--symbol", metavar="NAME", required=True)
    add("--size-symbol", metavar="NAME", help="default: NAME_size; empty for none")
    add("--section", metavar="NAME", default="", help="default: .rodata, or .lrodata above 1 GiB")
    add(
        "--align", metavar="N", type=integer, default=DEFAULT_ALIGNMENT, help="default: %(default)s"
    )
    add(
        "--register", metavar="FUNCTION", default="", help='call FUNCTION("NAME", NAME) at start-up'
    )
    add("--form", choices=["o", "so", "c", "ll"], help="whatever the suffix is")
    machine = parser.add_mutually_exclusive_group()
    machine.add_argument(
        "--target", help="a triple, x86_64, aarch64, cortex-m4, riscv32...; default: this machine"
    )
    machine.add_argument(
        "--like", metavar="ELF", help="take the machine and its ABI from this file"
    )


def integer(text: str) -> int:
    return int(text, 0)


def run(arguments: argparse.Namespace) -> int:
    embed(
        arguments.file,
        arguments.output,
        symbol=arguments.symbol,
        size_symbol=arguments.size_symbol,
        section=arguments.section,
        alignment=arguments.align,
        register=arguments.register,
        target=arguments.target,
        like=arguments.like,
        form=arguments.form,
    )
    return 0
