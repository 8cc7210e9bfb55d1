"""The check that begins a function compiled with -fsplit-stack, on x86-64 and i386.

A small function compares the stack pointer with a limit in its thread's control block. A larger
one first subtracts its frame, with `lea`. Either calls `__morestack` if the comparison borrows.
"""

ENDBR = (bytes.fromhex("f30f1efa"), bytes.fromhex("f30f1efb"))
# By word size: `cmp %fs:0x70, %rsp` or `cmp %gs:0x30, %esp`, and `stc` with a `nop` as long.
COMPARISONS = {
    8: (bytes.fromhex("64483b242570000000"), bytes.fromhex("f9 0f1f840000000000")),
    4: (bytes.fromhex("653b2530000000"), bytes.fromhex("f9 8db600000000")),
}
# `lea N(%rsp), %r10` or `%r11`, and `lea N(%esp), %eax`, `%ecx` or `%edx`, each up to its N.
SUBTRACTIONS = {8: ("4c8d9424", "4c8d9c24"), 4: ("8d8424", "8d8c24", "8d9424")}
EXTRA_STACK = 1 << 20  # As much as libgcc's `__morestack_non_split` provides.


def enlarge_stack_check(prologue: bytes, word_size: int) -> bytes | None:
    """Make the check fail always, or else unless there is room for an ordinary callee."""
    start = len(ENDBR[0]) if prologue.startswith(ENDBR) else 0
    comparison, always_borrow = COMPARISONS[word_size]
    if prologue.startswith(comparison, start):
        return prologue[:start] + always_borrow
    for subtraction in map(bytes.fromhex, SUBTRACTIONS[word_size]):
        field = start + len(subtraction)
        if prologue.startswith(subtraction, start) and field + 4 <= len(prologue):
            distance = int.from_bytes(prologue[field : field + 4], "little", signed=True)
            if distance - EXTRA_STACK >= -(1 << 31):
                enlarged = (distance - EXTRA_STACK).to_bytes(4, "little", signed=True)
                return prologue[:field] + enlarged
    return None
