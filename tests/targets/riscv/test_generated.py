"""Generated programs must compute the right addresses, in no more code than the peers need.

RISCV_EXAMPLES sets how many there are.
"""

import os
import random
from pathlib import Path

import pytest
from linking import Elf, write
from support import run
from targets.riscv.programs import generate
from targets.riscv.tools import GNU_LD, link

from fitlink import LinkError

EXAMPLES = int(os.environ.get("RISCV_EXAMPLES", "60"))


def code_size(elf):
    return sum(elf.sections[name].data_size for name in (".text", ".far") if name in elf.sections)


def damage(path, chance):
    """Change some fields of some relocations, or a byte of the attributes."""
    elf, data = Elf(path), bytearray(Path(path).read_bytes())
    word = elf.file.elfclass // 8
    tables = list(elf.file.iter_sections("SHT_RELA"))
    for table in chance.choices(tables, k=chance.randint(1, 3)):
        row = table["sh_offset"] + 3 * word * chance.randrange(table.num_relocations())
        field = chance.choice([0, 1, word, word, word + word // 2 - 1, 2 * word, 3 * word - 1])
        data[row + field] = chance.randrange(67 if field == word else 256)
    if chance.random() < 0.3 and (attributes := elf.sections.get(".riscv.attributes")):
        position = attributes["sh_offset"] + chance.randrange(attributes.data_size)
        data[position] = chance.choice(b"\0\x05\x80\xff_p2zx")
    return bytes(data)


@pytest.mark.parametrize("seed", range(EXAMPLES // 10))
def test_damage_gives_a_link_or_a_message_that_names_a_file(seed):
    program, chance = generate(seed), random.Random(seed)
    first, *others = program.objects()
    refusals = []
    for _ in range(30):
        try:
            link([damage(first, chance), *others], program.script)
        except LinkError as failure:
            refusals.append(str(failure))
    assert refusals
    assert all("<input 0>" in text or "part1.o" in text for text in refusals)


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_a_generated_program(seed):
    program = generate(seed)
    objects = program.objects()
    ours = link(objects, program.script)
    program.check(ours)
    if seed % 4 == 0:
        program.check(link(objects, program.script, "--no-relax"))

    peers = [["ld.lld-22", "--relax-gp"]]
    if program.assembler == "gnu":  # GNU ld 2.40 knows neither ULEB128 nor descriptors.
        peers.append([GNU_LD, f"-melf{program.bits}lriscv"])
    for peer in peers:
        run(*peer, "-T", write("a.ld", program.script), *objects, "-o", "peer")
        assert code_size(ours) <= code_size(Elf("peer")), peer[0]


@pytest.mark.parametrize("seed", range(EXAMPLES // 6))
def test_a_partial_link_links_again_here_and_in_lld(seed):
    program = generate(seed)
    objects = program.objects()
    link(objects, None, "-r", "-o", "joined.o")
    elf = link(["joined.o"], program.script)
    program.check(elf)
    run("ld.lld-22", "-T", write("a.ld", program.script), "joined.o", "-o", "peer")
    program.check(Elf("peer"))
    assert code_size(elf) <= code_size(Elf("peer"))
