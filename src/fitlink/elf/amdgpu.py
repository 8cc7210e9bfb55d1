"""What an AMD code object's header says of its GPU (LLVM's "User Guide for AMDGPU Backend")."""

from __future__ import annotations

OS_ABI = slice(7, 9)  # In e_ident, with the ABI's version.
HSA = 64
FIRST_WITH_SETTINGS = 2  # The ABI version of code object V4.

# e_flags. From V4, each feature has two bits: not supported, any, off or on.
PROCESSOR, SETTINGS, GENERIC_VERSION = 0xFF, 0xF00, 0xFF00_0000
FEATURES = {"xnack": 8, "sramecc": 10}
EITHER_WAY, OFF, ON = 1, 2, 3
FIRST_PROCESSOR = 0x20
PROCESSORS = """
    600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906
    908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a
    940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - 1201 950
    - 9-generic 10-1-generic 10-3-generic 11-generic 1152 - - 1153 12-generic 1251 12-5-generic
    - - - 9-4-generic
"""


def processors() -> dict[int, str]:
    names = enumerate(PROCESSORS.split(), FIRST_PROCESSOR)
    return {number: f"gfx{name}" for number, name in names if name != "-"}


def has_settings(os_abi: bytes) -> bool:
    runtime, version = os_abi
    return runtime == HSA and version >= FIRST_WITH_SETTINGS


def target_id(flags: int, os_abi: bytes) -> str:
    """The name that --offload-arch takes, such as gfx90a:xnack+."""
    number = flags & PROCESSOR
    if not number:
        return "no processor (without -mcpu)"
    name = processors().get(number, f"processor {number:#x}")
    if has_settings(os_abi):
        for feature, shift in sorted(FEATURES.items()):
            name += {OFF: f":{feature}-", ON: f":{feature}+"}.get(flags >> shift & 3, "")
    return name
