"""A kernel's variable array whose length is limited, perhaps by a size that the program gives."""

from __future__ import annotations

from fitlink.stack.facts import Fact
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.hidden import instructions_of
from fitlink.stack.limits.arguments import constant_arguments
from fitlink.stack.pointers import Pointers
from fitlink.stack.records import CrossChecked
from fitlink.stack.tasks.kernel import Array, Kernel


def add_array_facts(kernel: Kernel, pointers: Pointers) -> None:
    """A plan's own facts come first. With no `caller` to know it by, a static function of the
    same name may be the program's own."""
    facts, program = pointers.facts, pointers.program
    for name, array in kernel.arrays.items():
        for start in pointers.live.intersection(program.addresses.get(name, ())):
            if not array.caller and start not in facts.globals:
                continue
            size = buffer_size(array, start, pointers) if array.caller else 0
            if size is None or not has_only_arrays(pointers, start, array.number):
                continue
            words = size // array.bytes_per_word + array.more_words
            words += array.words_per_address_bit * 8 * program.word
            # A compiler rounds the size up, and may leave room to align the array as well.
            most = array.number * (words * program.word + 2 * program.cpu.stack_alignment)
            source = f"{kernel.name}, as {array.caller} is given at most {size} bytes"
            frame = pointers.source[start].frame + most
            facts.frames.setdefault(start, Fact(frame, source if size else kernel.name))


def buffer_size(array: Array, start: int, pointers: Pointers) -> int | None:
    """None unless every call of the function is from the expected caller."""
    callers = {caller for caller, _ in pointers.callers.get(start, ())}
    expected = pointers.program.addresses.get(array.caller, ())
    if start in pointers.mentioned or not callers.issubset(expected):
        return None
    sizes, _ = constant_arguments(pointers, callers, array.size - 1)
    return max(sizes) if sizes and all(0 < size < 1 << 31 for size in sizes) else None


def has_only_arrays(pointers: Pointers, start: int, number: int) -> bool:
    """gcc may free an array by loading the stack pointer, which looks like a switch of stacks."""
    source = pointers.source
    if {problem.kind for problem in source[start].problems} - {"switch"} != {"frame"}:
        return False
    return isinstance(source, CrossChecked) and count_arrays(source.functions, start) == number


def count_arrays(functions: Functions, start: int) -> int:
    """How often the stack pointer is given the result of subtracting a register."""
    listing, count, differences = functions.listing, 0, set[str]()
    for address in instructions_of(listing, listing.program.functions[start]):
        for operation in listing.at(address).paths[0]:
            match operation:
                case op.Compute(target, _, "-", str()):
                    differences.add(target)
                case op.Copy(target, source) | op.Compute(target, source) if source in differences:
                    differences.add(target)
                case op.Copy(target) | op.Compute(target) | op.Load(target):
                    differences.discard(target)
        count += op.SP in differences
        differences.discard(op.SP)
    return count
