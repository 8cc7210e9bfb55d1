"""Where a stack is entered: at reset, by interrupts, and with what pushed by the hardware."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fitlink.elf import constants as elf
from fitlink.stack.firmware import riscv_jump_target, word_at
from fitlink.stack.frames.summary import SummarySource, called_from
from fitlink.stack.interrupts.exception_vectors import handlers_of, target_of
from fitlink.stack.interrupts.security import secure_entries
from fitlink.stack.program import MOST_VECTORS, Executable, Extent

# What a Cortex-M pushes to take an exception. It may first skip a word, to align the stack.
SMALLEST_EXCEPTION_FRAME = 32
EXCEPTION_FRAME = SMALLEST_EXCEPTION_FRAME + 4
EXCEPTION_FRAME_WITH_FPU = 104 + 4
# To leave the secure state it also saves r4 to r11 and a signature, and may save s16 to s31.
SECURE_CONTEXT, SECURE_CONTEXT_WITH_FPU = 40, 40 + 64
FIRST_HANDLER = 2  # The vectors before it are the stack pointer and reset.
LEAST_RISCV_VECTORS, MOST_RISCV_VECTORS = 4, 256
UNUSED_RISCV_VECTORS = (0, 0x13, 0x1_0001, 0xC000_1073, 0x3020_0073)  # Zero, nops, unimp, mret.
AARCH64_VECTORS, AARCH64_VECTOR_SIZE = 16, 128
AARCH64_PADDING = (0, 0xD503_201F)  # Zero and nop.


def find_starts(program: Executable) -> list[int]:
    """What runs on an empty stack. The ELF entry of firmware may be there only for debuggers."""
    image = program.image
    entry = image.entry & ~program.thumb_bit
    if program.vectors:
        # An entry that the table also holds counts as a handler, which is on top of any start.
        handlers = (vector_target(program, place) for place in program.vectors[FIRST_HANDLER:])
        if program.has_doubtful_vectors and entry not in handlers:
            return [entry]  # The table's reset must be explained, like any other pointer in data.
        reset = program.read(program.vectors.start + 4, 4)
        return [reset & ~1] if isinstance(reset, int) else []
    if tables := program.exception_tables:
        resets = [target_of(image, table) for table in tables]
        first = target_of(image, entry) if entry in tables else entry
        return list(filter(program.is_executable, dict.fromkeys([first, *resets])))
    # A library's entry is 0, and so is that of firmware which relocates itself, such as OpenSBI.
    is_given = entry or image.type == elf.ET_EXEC or program.labels.get("_start") == 0
    if program.is_executable(entry) and is_given:
        return [entry]
    return program.exported


def find_handlers(program: Executable, source: SummarySource, starts: list[int]) -> list[int]:
    if program.vectors:
        found = [vector_target(program, place) for place in program.vectors[FIRST_HANDLER:]]
        found += secure_entries(program)
    elif program.has_modes:
        tables = sorted({*program.exception_tables, *trap_vectors(source, starts)})
        found = [start for table in tables for start in entries_of(program, table)]
        found += ending_exceptions(program, source, [*starts, *filter(None, found)])
    else:
        found = list(returning_from_traps(program))
        if program.cpu.trap_register:
            for vector in sorted(trap_vectors(source, starts)):
                found += entries_of(program, vector)
    return [start for start in dict.fromkeys(found) if start is not None and start not in starts]


def exception_frame(*, has_fpu: bool, is_secure: bool) -> int:
    if has_fpu:
        return EXCEPTION_FRAME_WITH_FPU + SECURE_CONTEXT_WITH_FPU * is_secure
    return EXCEPTION_FRAME + SECURE_CONTEXT * is_secure


def vector_target(program: Executable, place: int) -> int | None:
    """Vendors keep checksums and marks in the reserved vectors."""
    pointer = program.read(place, 4)
    if isinstance(pointer, int) and pointer & 1 and program.is_executable(pointer):
        return pointer - 1 if program.mode_at(pointer) == b"t" else None
    return None


def following_arrays(program: Executable, table: range) -> Iterator[Extent]:
    """What may continue a vector table, as a chip's vectors continue the core's."""
    end, limit = table.stop, table.start + 4 * MOST_VECTORS
    for array in program.objects.between(end, limit):
        words = range(end, array.end, 4)
        if array.start % 4 or array.end % 4 or program.code.between(end, array.end):
            return
        # A word that is no handler is 0, or on some chips a checksum or a mark.
        others = sum(bool(program.read(at, 4)) and not vector_target(program, at) for at in words)
        if array.end > limit or 4 * others > len(words):
            return
        yield array._replace(start=end)
        end = max(end, array.end)


def returning_from_traps(program: Executable) -> Iterator[int | None]:
    patterns, step = program.cpu.trap_returns, program.cpu.code_alignment
    if not patterns:
        return
    for function in program.code.all:
        code = program.bytes_at(function.start, function.end - function.start)
        if any(pattern in code and code.rfind(pattern) % step == 0 for pattern in patterns):
            yield function.start


def trap_vectors(source: SummarySource, starts: list[int]) -> set[int]:
    """What start-up code, or a function that it calls directly, writes to `mtvec` or `vbar`."""
    return {one for start in called_from(source, starts) for one in source[start].trap_vectors}


def ending_exceptions(program: Executable, source: SummarySource, known: list[int]) -> list[int]:
    """Arm's handlers that no table is seen to lead to."""
    reached = called_from(source, known)
    walked = {key[0] for start in reached for key in source[start].blocks}
    lasts = {block.last for start in reached for block in source[start].blocks.values()}
    others = (start for start in program.functions if start not in walked)
    return [
        start
        for start in others
        if source[start].ends_exception
        and not lasts.issuperset(block.last for block in source[start].blocks.values())
    ]


def entries_of(program: Executable, vector: int) -> Iterable[int]:
    if program.has_modes:
        starts = (start for start, _ in handlers_of(program.image, vector))
        return filter(program.is_executable, starts)
    if program.cpu.trap_register == "mtvec":
        return vectored(program, vector & ~3) if vector & 1 else [vector & ~3]
    slots = (vector + AARCH64_VECTOR_SIZE * number for number in range(AARCH64_VECTORS))
    return filter(program.is_executable, slots)


def vectored(program: Executable, table: int) -> Iterator[int]:
    """Where RISC-V's table of jumps leads. An entry may instead be a handler's own first word."""
    # How many more entries must come before other code can begin. A handler has jumps of its own.
    awaited = 0
    for place in riscv_vectors(program, table):
        if (target := riscv_jump_target(program.image, place)) != place:
            yield target
        if is_riscv_vector(word_at(program.image, place)):
            awaited -= 1
        elif not program.objects.at(place):
            if awaited <= 0:
                yield place
            awaited = 2


def riscv_vectors(program: Executable, table: int) -> range:
    """A label on each entry does not end the table."""
    places, end = range(table, table + 4 * MOST_RISCV_VECTORS, 4), program.run_end(table)
    others = (place for place in places if place >= end and not continues_table(program, place))
    return range(table, next(others, places.stop), 4)


def label_after_vectors(program: Executable, table: int) -> int | None:
    """Code with no size that directly follows RISC-V's table may be its last entry."""
    places = riscv_vectors(program, table)
    is_label = places.stop in program.functions and places.stop not in program.sized
    is_direct = bool(places) and is_riscv_vector(word_at(program.image, places[-1]))
    return places.stop if is_label and is_direct else None


def continues_table(program: Executable, place: int) -> bool:
    label = program.code.at(place)
    is_other_code = label is None or label.start in program.sized or place == program.image.entry
    return not is_other_code and is_riscv_vector(word_at(program.image, place))


def is_riscv_vector(word: int) -> bool:
    """`j`, `c.j`, or what an unused entry is filled with."""
    return word & 0xFFF == 0x6F or word & 0xE003 == 0xA001 or word in UNUSED_RISCV_VECTORS


def handlers_by_shape(program: Executable, start: int) -> list[int]:
    """The handlers of what looks like a table of vectors. Code may hand its address to a helper,
    and then it is not seen to reach `mtvec` or `vbar`."""
    image = program.image
    if program.cpu.trap_register == "mtvec":
        first = (word_at(image, start + 4 * number) for number in range(LEAST_RISCV_VECTORS))
        is_table = not start % 4 and all(map(is_riscv_vector, first))
        found = list(vectored(program, start)) if is_table else []
        return found if len(found) > 1 else []
    if program.has_modes or start % (AARCH64_VECTORS * AARCH64_VECTOR_SIZE):
        return []
    slots = list(entries_of(program, start))
    padded = sum(word_at(image, slot - 4) in AARCH64_PADDING for slot in slots)
    return slots if 2 * padded >= AARCH64_VECTORS else []
