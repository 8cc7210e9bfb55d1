"""Where firmware starts, where its stack starts, and how much room lies below.

Every firmware link runs this, so it imports next to nothing.
"""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.elf.image import is_loaded
from fitlink.targets.cpus import cpu_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.elf.image import Image, SectionHeader

VECTORS_ALIGNMENT = 128
CORE_VECTORS = 16
# An empty section with one of these in its name only keeps room, and is no loss if overwritten.
RESERVING_WORDS = (b"stack", b"heap")
# No data lies this far below a stack in the same memory.
FARTHEST_DATA = 1 << 26
START_UP_INSTRUCTIONS = 128
SP = 2  # RISC-V's number for it.


def read_at(image: Image, address: int, size: int) -> bytes:
    """Up to `size` bytes, as far as their section goes."""
    section = image.section_at(address)
    return bytes(image.contents(section)[address - section.address :][:size]) if section else b""


def has_word(name: bytes, words: tuple[bytes, ...]) -> bool:
    return any(word in name.lower() for word in words)


def find_vectors(image: Image) -> int | None:
    """The address of a Cortex-M vector table: a stack pointer, and then a reset handler.

    A boot header or a table of `{argument, function}` looks the same. So the best is one that leads
    to the entry point and has the core's vectors, then any that leads there, then one that begins
    the image, and then one that is aligned as the processor needs.
    """
    if not cpu_of(image).boots_from_vectors or (image.type, image.word_size) != (elf.ET_EXEC, 4):
        return None

    def leads_to_entry(address: int) -> bool:
        return word_at(image, address + 4) == image.entry | 1

    loaded = [section for section in image.sections if is_loaded(section)]
    starts = [section.address for section in sorted(loaded, key=image.load_address)]
    leading = list(filter(leads_to_entry, starts))
    for address in leading:
        if starts_like_vectors(image, address) and has_core_vectors(image, address):
            return address
    places = (one.address for one in image.symbols if one.type != elf.STT_FUNC and one.section)
    others = [*starts, *sorted({address for address in places if not address % 4})]
    aligned = [address for address in others if not address % VECTORS_ALIGNMENT]
    rest = [address for address in others if leads_to_entry(address)]
    whole = [address for address in rest if has_core_vectors(image, address)]
    likely = [*sorted(leading, key=lambda address: address not in aligned), *starts[:1]]
    for address in [*whole, *likely, *rest, *aligned]:
        if starts_like_vectors(image, address):
            return address
    # A program that sets its own stack pointer may leave anything in the first word.
    return next((address for address in likely if has_reset(image, address)), None)


def word_at(image: Image, address: int) -> int:
    return int.from_bytes(read_at(image, address, 4), "little")


def is_handler(image: Image, pointer: int) -> bool:
    code = image.section_at(pointer)
    return bool(pointer & 1 and code and code.flags & elf.SHF_EXECINSTR)


def has_reset(image: Image, vectors: int) -> bool:
    return not vectors % 4 and is_handler(image, word_at(image, vectors + 4))


def has_core_vectors(image: Image, vectors: int) -> bool:
    """Whether there is room for all the core's vectors, with reset, NMI and HardFault filled in."""
    is_long = len(read_at(image, vectors, 4 * CORE_VECTORS)) == 4 * CORE_VECTORS
    return is_long and all(is_handler(image, word_at(image, vectors + 4 * n)) for n in (1, 2, 3))


def has_clear_vectors(image: Image) -> bool:
    vectors = find_vectors(image)
    if vectors is None:
        return False
    return word_at(image, vectors + 4) == image.entry or has_core_vectors(image, vectors)


def may_be_data(image: Image, vectors: int, words: int = CORE_VECTORS) -> bool:
    """Whether the entry point is some other function, and the table is not clearly the core's."""
    if word_at(image, vectors + 4) == image.entry or not is_handler(image, image.entry):
        return False
    section = image.section_at(vectors)
    is_constant = section is not None and not is_variable(image, section)
    return not (is_constant and words >= CORE_VECTORS and has_core_vectors(image, vectors))


def starts_like_vectors(image: Image, address: int) -> bool:
    top = word_at(image, address)
    if not (top and top % 4 == 0 and has_reset(image, address)):
        return False
    below = image.section_at(top - 1)
    return not below or bool(below.flags & elf.SHF_WRITE) or below.type == elf.SHT_NOBITS


def initial_stack_pointer(image: Image) -> int | None:
    if cpu_of(image).decoder == "riscv" and image.type == elf.ET_EXEC:
        return riscv_stack_pointer(image)
    vectors = find_vectors(image)
    if vectors is None or not starts_like_vectors(image, vectors) or may_be_data(image, vectors):
        return None
    # A boot header is not aligned as the processor needs, and other data is inside its section.
    section = image.section_at(vectors)
    leads_to_entry = word_at(image, vectors + 4) == image.entry | 1
    is_placed = leads_to_entry or (section is not None and section.address == vectors)
    if (vectors % VECTORS_ALIGNMENT or not is_placed) and not has_core_vectors(image, vectors):
        return None
    return word_at(image, vectors)


def riscv_stack_pointer(image: Image) -> int | None:
    """Follow start-up code to its first call, past `la sp, top` however that was relaxed."""
    address, known = image.entry, {0: 0}
    is_whole = False
    for _ in range(START_UP_INSTRUCTIONS):
        bits = word_at(image, address)
        target = bits >> 7 & 31
        step = 4 if bits & 3 == 3 else 2
        if bits & 0x5F == 0x17:  # lui or auipc
            known[target] = (bits & ~0xFFF) - (bits >> 31 << 32) + (0 if bits & 0x20 else address)
        elif target and (addition := riscv_addition(bits)):
            source, amount = addition
            # Start-up code may add the stack's size to its base. What it takes away is a frame.
            if target == source == SP and amount < 0 and (is_whole or step == 2):
                break
            is_whole |= target == SP
            if source in known:
                known[target] = known[source] + amount
            else:
                known.pop(target, None)
        elif bits & 0x7F in (0x03, 0x33) or (bits & 0xE003 == 0x8002 and bits & 0x7C):
            if target == SP:
                return None  # Loaded, or worked out for each hart.
            known.pop(target, None)
            known[0] = 0
        elif SP in known and (bits & 0x77 == 0x67 or bits & 0x6003 == 0x2001 or not bits):
            break  # A call or a jump.
        elif bits & 0xFFF == 0x6F or bits & 0xE003 == 0xA001:
            address = riscv_jump_target(image, address) - step
        address += step
    return known[SP] % (1 << 8 * image.word_size) if SP in known else None


def riscv_addition(bits: int) -> tuple[int, int] | None:
    """The source and the constant of `addi`, `c.addi` or `c.addi16sp`."""
    if bits & 0x707F == 0x13:
        return bits >> 15 & 31, (bits >> 20) - (bits >> 31 << 12)
    sign = bits >> 12 & 1
    if bits & 0xE003 == 0x0001:
        return bits >> 7 & 31, (bits >> 2 & 31) - 32 * sign
    if bits & 0xEF83 == 0x6101:
        scattered = (bits & 0x18) << 4 | (bits & 0x20) << 1 | (bits & 4) << 3 | (bits & 0x40) >> 2
        return SP, scattered - 512 * sign
    return None


def riscv_jump_target(image: Image, address: int) -> int:
    from fitlink.stack.machines.riscv import jump_target

    target = jump_target(read_at(image, address, 4), address, image.word_size)
    return address if target is None else target


def find_room(image: Image, top: int) -> tuple[int, bytes] | None:
    """The bytes between the stack's top and the first data below it, and that data's name."""
    below = [
        section
        for section in image.sections
        if is_loaded(section) and top - FARTHEST_DATA < section.address < top
    ]
    for section in sorted(below, key=lambda section: -section.address):
        end = section.address + section.size
        if section.type == elf.SHT_NOBITS and has_word(section.name, RESERVING_WORDS):
            continue
        if section.type != elf.SHT_NOBITS and end < top and not is_variable(image, section):
            return None  # Flash, so the stack has a memory to itself whose size is not recorded.
        if end < top:
            return top - end, section.name
        return room_inside(image, section, top)
    return None


def buffer_below(image: Image, top: int) -> tuple[int, bytes] | None:
    """The same for a plan's buffers, which are in no section. One over the top leaves no room."""
    rooms = [
        (max(top - symbol.address - symbol.size, 0), symbol.name)
        for symbol in image.symbols
        if (symbol.section, symbol.type) == (elf.SHN_ABS, elf.STT_OBJECT)
        and symbol.size
        and top - FARTHEST_DATA < symbol.address < top
        and not has_word(symbol.name, (b"stack",))
    ]
    return min(rooms, default=None)


def is_variable(image: Image, section: SectionHeader) -> bool:
    """GNU ld drops the write flag from `.data` when the only flags it keeps are a function's."""
    if section.flags & elf.SHF_WRITE or section.name.startswith(b".data"):
        return True
    return image.load_address(section) != section.address


def room_inside(image: Image, section: SectionHeader, top: int) -> tuple[int, bytes] | None:
    """The stack is an array, or a gap that the script left among the variables."""
    variables = [
        (symbol.address, symbol.size, symbol.name)
        for symbol in image.symbols
        if symbol.size and symbol.type == elf.STT_OBJECT and section.address <= symbol.address < top
    ]
    # An array that reaches the top, give or take its alignment, is the stack itself.
    ends = [(start + size, name) for start, size, name in variables if start + size < top - 16]
    if ends:
        return top - max(ends)[0], max(ends)[1]
    lower = find_room(image, section.address)
    return lower and (top - section.address + lower[0], lower[1])
