"""Finding the bytecode that holds TrustZone's entry functions.

Only non-secure code calls those, so a compiler would drop them. A plugin does not list the
`__acle_se_` names that mark them in machine code, so this looks in the file itself.
"""

GCC_OPTION = b"'-mcmse'"  # gcc records its options as plain text.
LLVM_ATTRIBUTE = b"cmse_nonsecure_entry"


def may_have_entries(contents: bytes, *, is_bitcode: bool) -> bool:
    if not is_bitcode:
        return GCC_OPTION in contents
    return any(form in contents for form in _in_bitstream(LLVM_ATTRIBUTE))


def _in_bitstream(text: bytes) -> list[bytes]:
    """The whole bytes of an attribute's name, for each bit that it may start at.

    A letter is two groups of six bits. Each holds five, and the sixth says that another follows.
    """
    bits = sum((letter & 31 | 32 | letter >> 5 << 6) << 12 * i for i, letter in enumerate(text))
    size = 12 * len(text) // 8
    return [(bits << start).to_bytes(size + 2, "little")[1:size] for start in range(8)]
