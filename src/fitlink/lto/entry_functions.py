"""Finding the bytecode with functions that only another image calls, such as TrustZone's entries.

A compiler would drop them. A plugin lists neither the names that mark them in machine code nor the
processor that a file is for, so this looks in the file itself for the marks of every processor.
"""

from fitlink.targets.cpus import CPUS


def may_have_entries(contents: bytes, *, is_bitcode: bool) -> bool:
    cpus = [cpu for cpu in CPUS.values() if cpu.entry_option]
    if not is_bitcode:  # gcc records its options as plain text.
        return any(b"'%s'" % cpu.entry_option in contents for cpu in cpus)
    return any(form in contents for cpu in cpus for form in _in_bitstream(cpu.entry_attribute))


def _in_bitstream(text: bytes) -> list[bytes]:
    """The whole bytes of an attribute's name, for each bit that it may start at.

    A letter is two groups of six bits. Each holds five, and the sixth says that another follows.
    """
    bits = sum((letter & 31 | 32 | letter >> 5 << 6) << 12 * i for i, letter in enumerate(text))
    size = 12 * len(text) // 8
    return [(bits << start).to_bytes(size + 2, "little")[1:size] for start in range(8)]
