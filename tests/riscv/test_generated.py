"""Generated programs must compute the right addresses, in no more code than the peers need.

RISCV_EXAMPLES sets how many there are.
"""

import os

import pytest
from linking import Elf, write
from support import run

from .programs import generate
from .tools import GNU_LD, link

EXAMPLES = int(os.environ.get("RISCV_EXAMPLES", "60"))


def code_size(elf):
    return sum(elf.sections[name].data_size for name in (".text", ".far") if name in elf.sections)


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
