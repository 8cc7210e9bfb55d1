"""Generated scripts give the same addresses, symbols and bytes as with GNU ld.

FITLINK_SCRIPT_EXAMPLES sets how many seeds are tried. A failure leaves its files in its folder.
"""

import os
import re

import pytest
from linking import Elf
from script.board import MEMORY, SECTIONS, link, peer
from script.comparison import build, compare, differences
from script.examples import generate

COUNT = int(os.environ.get("FITLINK_SCRIPT_EXAMPLES", "200"))
BATCH = 50
CONSTRUCTS = r"""
    MEMORY \(rx!w\) REGION_ALIAS PHDRS OVERLAY AT\( AT> \(NOLOAD\) \(INFO\) \(COPY\) \(READONLY\)
    \(TYPE= ALIGN_WITH_INPUT SUBALIGN ONLY_IF_RO ONLY_IF_RW /DISCARD/ FILL\( =0x BYTE SHORT LONG
    \bQUAD SQUAD KEEP SORT\( SORT_BY_NAME SORT_BY_ALIGNMENT SORT_BY_INIT_PRIORITY SORT_NONE
    EXCLUDE_FILE libx.a:n.o INPUT_SECTION_FLAGS NOCROSSREFS\( INCLUDE ASSERT PROVIDE\( HIDDEN\(
    ABSOLUTE \bADDR ALIGNOF BLOCK CONSTANT DEFINED LENGTH\( LOADADDR LOG2CEIL MAX\( MIN\( NEXT
    ORIGIN\( SEGMENT_START SIZEOF\( SIZEOF_HEADERS DATA_SEGMENT_ALIGN EXTERN -Ttop.ld libc.a
    INSERT.AFTER INSERT.BEFORE --orphan-handling -Ttext --section-start \s-N\s \s-n\s
    --just-symbols --gc-sections --sort-section --defsym
"""


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_agrees_with_gnu_ld(first):
    accepted = 0
    for seed in range(first, first + BATCH):
        example = generate(seed)
        build(example)
        found = compare(example)
        assert not found, f"seed {seed}: ld {' '.join(example.arguments)}"
        accepted += found is not None
    assert accepted >= 0.8 * BATCH


def test_the_quick_share_uses_every_construct():
    examples = map(generate, range(200))
    text = " ".join(part for each in examples for part in [*each.scripts.values(), *each.arguments])
    assert [each for each in CONSTRUCTS.split() if not re.search(each, text)] == []


def test_a_difference_would_be_seen():
    theirs = peer(MEMORY + SECTIONS + "x = 1;")
    changes = {
        "x = 1": "x = 2",
        "AT>FLASH": "",
        "*(.text*) *(.rodata*)": "*(.rodata*) *(.text*)",
        ".bss :": ".zeros :",
    }
    for old, new in changes.items():
        ours = link((MEMORY + SECTIONS + "x = 1;").replace(old, new))
        assert differences(Elf(ours.image), theirs), new
