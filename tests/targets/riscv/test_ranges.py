"""Every branch and PC-relative relocation, at each end of its range and one step past it."""

import pytest
from targets.riscv.tools import Machine, assemble, link

from fitlink import LinkError

HERE = 0x4_0000_0000  # Too high for lui, which could otherwise stand in for auipc.
PAIR = (-(2**31) - 0x800, 2**31 - 0x801)
WORD = (-(2**31), 2**31 - 1)


def code(text, bits=64, assembler="llvm"):
    source = f".option norelax\n.globl _start\n_start: {text}\nend:"
    return assemble(source, bits, assembler=assembler)


def place(objects, distance, here=HERE):
    script = f"SECTIONS {{ .text {here} : {{ *(.text) }} }} far = {here + distance};"
    return link([objects], script)


def refused(kind, distance, limits, attempt, symbol="far"):
    with pytest.raises(LinkError) as caught:
        attempt(distance)
    [problem] = caught.value.diagnostics
    assert problem.code == "out-of-range"
    assert problem.facts == {
        "symbol": symbol,
        "type": f"R_RISCV_{kind}",
        "value": distance,
        "limits": limits,
    }
    assert problem.place.startswith("a.o, in ")


def forced(kind, instruction):
    """An assembler would choose a longer form for a symbol that it cannot see."""
    return f".reloc ., R_RISCV_{kind}, far\n{instruction}"


JUMPS = {
    "BRANCH": (forced("BRANCH", ".4byte 0x00000063"), (-4096, 4095)),
    "JAL": (forced("JAL", ".4byte 0x0000006f"), (-(2**20), 2**20 - 1)),
    "RVC_BRANCH": (forced("RVC_BRANCH", ".2byte 0xc001"), (-256, 255)),
    "RVC_JUMP": (forced("RVC_JUMP", ".2byte 0xa001"), (-2048, 2047)),
    "CALL": (forced("CALL", "auipc ra, 0; .4byte 0x000080e7"), PAIR),
    "CALL_PLT": ("call far", PAIR),
}


@pytest.mark.parametrize(
    ("kind", "bits"),
    [(kind, bits) for kind in JUMPS for bits in (32, 64) if bits == 64 or "CALL" not in kind],
)
def test_jumps(kind, bits):
    text, (least, most) = JUMPS[kind]
    here = HERE if bits == 64 else 0x8000_0000
    objects = code(text, bits)
    single_bits = [1 << shift for shift in range(3, most.bit_length())]
    for distance in (least, most - 1, -2, *single_bits):
        Machine(place(objects, distance, here)).run(here, here + distance)
    for distance in (least - 2, most + 1):
        refused(kind, distance, (least, most), lambda d: place(objects, d, here))


@pytest.mark.parametrize("kind", ["BRANCH", "JAL", "RVC_BRANCH", "RVC_JUMP"])
def test_an_odd_destination_is_refused(kind):
    with pytest.raises(LinkError, match="33 is not a multiple of 2"):
        place(code(JUMPS[kind][0]), 33)


def test_a_call_on_rv32_reaches_everywhere():
    objects = code("call far", 32)
    for here, far in ((0x1000, 0xFFFF_F000), (0xFFFF_0000, 0x7FFF_0000), (0x10, 0x8000_000E)):
        Machine(place(objects, far - here, here)).run(here, far)


@pytest.mark.parametrize("text", ["lla a0, far", "sb a1, far, t0"])
def test_pc_relative_addresses(text):
    objects = code(text)
    for distance in (*PAIR, 0x17FF, 0x1800):
        machine = Machine(elf := place(objects, distance))
        machine.map(HERE + distance)
        machine["a1"] = 0x5A
        machine.run(HERE, elf.address("end"))
        if text.startswith("lla"):
            assert machine["a0"] == HERE + distance
        else:
            assert machine.core.mem_read(HERE + distance, 1) == b"\x5a"
    for distance in (PAIR[0] - 1, PAIR[1] + 1):
        refused("PCREL_HI20", distance, PAIR, lambda d: place(objects, d))


def test_absolute_addresses():
    objects = code("lui a0, %hi(far); addi a0, a0, %lo(far)")

    def attempt(address):
        return link([objects], f"SECTIONS {{ .text {HERE} : {{ *(.text) }} }} far = {address};")

    for address in PAIR:
        assert Machine(attempt(address)).run(HERE, HERE + 8)["a0"] == address % 2**64
    for address in (PAIR[0] - 1, PAIR[1] + 1):
        refused("HI20", address, PAIR, attempt)


@pytest.mark.parametrize(
    ("kind", "text"),
    [("32_PCREL", forced("32_PCREL", ".4byte 0")), ("PLT32", forced("PLT32", ".4byte 0"))],
)
def test_relative_words(kind, text):
    objects = code(text)
    for distance in WORD:
        assert place(objects, distance).read(HERE, 4) == distance.to_bytes(4, "little", signed=True)
    for distance in (WORD[0] - 1, WORD[1] + 1):
        refused(kind, distance, WORD, lambda d: place(objects, d))


SLOTS = {
    "GOT_HI20": "auipc a0, %got_pcrel_hi(far); addi a0, a0, %pcrel_lo(.Lhigh)",
    "TLS_GOT_HI20": "auipc a0, %tls_ie_pcrel_hi(far); addi a0, a0, %pcrel_lo(.Lhigh)",
    "TLS_GD_HI20": "auipc a0, %tls_gd_pcrel_hi(far); addi a0, a0, %pcrel_lo(.Lhigh)",
    "TLSDESC_HI20": "auipc a0, %tlsdesc_hi(far); addi a0, a0, %tlsdesc_add_lo(.Lhigh)",
    "GOT32_PCREL": forced("GOT32_PCREL", ".4byte 0"),
}


@pytest.mark.parametrize("kind", SLOTS)
def test_slots_of_the_got(kind):
    home = '.section .tdata,"awT"' if "TLS" in kind else ".data"
    objects = code(f".Lhigh: {SLOTS[kind]}\n{home}\nfar: .8byte 0")
    least, most = limits = WORD if kind == "GOT32_PCREL" else PAIR
    slot = HERE + 8  # After the word that is reserved.

    def attempt(distance):
        script = f"""SECTIONS {{
            .dynsym 0x1000 : {{ *(.dynsym) }} .data : {{ *(.data) }} .tdata : {{ *(.tdata) }}
            .dynamic : {{ *(.dynamic) }}
            .got {HERE} : {{ *(.got) }} .text {slot - distance} : SUBALIGN(2) {{ *(.text) }} }}"""
        return link([objects], script, *["-shared"] * (kind == "TLSDESC_HI20"))

    for distance in (least, most - 1):
        elf, start = attempt(distance), slot - distance
        if kind == "GOT32_PCREL":
            assert elf.read(start, 4) == distance.to_bytes(4, "little", signed=True)
        else:
            assert Machine(elf).run(start, start + 8)["a0"] == slot
    for distance in (least - 2, most + 1):
        refused(kind, distance, limits, attempt)


@pytest.mark.parametrize(
    ("directive", "kind", "limits"),
    [
        (".byte", "SUB8", (-128, 255)),
        (".2byte", "SUB16", (-32768, 65535)),
        (".4byte", "SUB32", (-(2**31), 2**32 - 1)),
    ],
)
def test_label_differences(directive, kind, limits):
    objects = code(f"{directive} far - _start", assembler="gnu")
    size = limits[1].bit_length() // 8
    for distance in limits:
        expected = (distance % 256**size).to_bytes(size, "little")
        assert place(objects, distance).read(HERE, size) == expected
    for distance in (limits[0] - 1, limits[1] + 1):
        refused(kind, distance, limits, lambda d: place(objects, d), "_start")


def test_uleb128_keeps_its_length():
    pair = ".reloc ., R_RISCV_SET_ULEB128, far\n.reloc ., R_RISCV_SUB_ULEB128, _start"
    objects = code(f"{pair}\n.byte 0x80, 0")
    assert place(objects, 1).read(HERE, 2) == b"\x81\x00"
    assert place(objects, 0x3FFF).read(HERE, 2) == b"\xff\x7f"
    for distance in (-1, 0x4000):
        refused("SUB_ULEB128", distance, (0, 0x3FFF), lambda d: place(objects, d), "_start")


def test_a_missing_weak_symbol_is_null_from_far_away():
    text = ".weak gone\nlla a0, gone\nbeqz a0, end\ncall gone\njal gone"
    elf = place(code(text), 0)
    machine = Machine(elf)
    machine["a0"] = 1
    assert machine.run(HERE, elf.address("end"))["a0"] == 0
