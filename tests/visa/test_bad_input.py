"""Damaged objects give a sound link or an error that says where the damage is."""

import random
from collections import Counter

import pytest
from visa.objects import (
    EXTERN,
    GLOBAL,
    STATIC,
    File,
    Unit,
    Variable,
    decode,
    encode,
    extern,
    named,
    refusal,
    samples,
)

from fitlink import LinkError, visa

NAME_STYLE = samples("kernel.isa", "kernel_indirect.isa", "mid.isa", "lib.isa")


def index_style(version):
    kernel = Unit("k", functions=[(0, 0), (1, 1)], variables=[(0, 0)], binaries=[(5, b"gen")])
    callee = Unit("f", GLOBAL, functions=[(3, 0)], variables=[(4, 0)], aliases=[4])
    return named(
        File([kernel], [extern("f"), Unit("s", STATIC)], [Variable("v", EXTERN)], version),
        File([], [callee], [Variable("v", GLOBAL)], version),
    )


PROGRAMS = [NAME_STYLE, NAME_STYLE, index_style((3, 1)), index_style((3, 6))]


def test_every_truncation_is_refused():
    for name, data in NAME_STYLE + index_style((3, 1)):
        for size in range(len(data)):
            with pytest.raises(LinkError) as caught:
                visa.link([(name, data[:size])])
            [problem] = caught.value.diagnostics
            assert (problem.code, problem.place) == ("visa-malformed", name)


def mutate(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        # Half go to the header, where nearly every byte matters.
        offset = chance.randrange(min(len(data), chance.choice([64, len(data)])))
        noise = chance.choice([chance.randbytes(1), chance.randbytes(4), b"\0", b"\1", b"\xff" * 4])
        size = chance.choice([len(noise)] * 8 + [0, 8])
        data[offset : offset + size] = noise
    return bytes(data)


def test_mutations_give_a_link_or_an_error():
    chance = random.Random(0)
    outcomes = Counter()
    for _ in range(10_000):
        inputs = list(chance.choice(PROGRAMS))
        victim = chance.randrange(len(inputs))
        name, data = inputs[victim]
        inputs[victim] = name, mutate(data, chance)
        try:
            image = visa.link(inputs).image
        except LinkError as refused:
            assert any(name in str(refused) for name, _ in inputs)
            outcomes[refused.diagnostics[0].code] += 1
        else:
            assert visa.link([("again.isa", image)]).image == image
            outcomes["linked"] += 1
    assert outcomes["linked"] > 1000
    assert {"visa-malformed", "visa-version", "undefined-symbol"} <= set(outcomes)


def test_two_objects_in_one_file_are_refused():
    (_, kernel), (_, mid) = samples("kernel.isa", "mid.isa")
    assert "another vISA object follows this one" in refusal(kernel + b"\0\0\0" + mid)


def test_bodies_may_not_overlap():
    data = bytearray(samples("lib.isa")[0][1])
    data[38:42] = data[18:22]
    assert "function unused (351 bytes at offset 50) overlaps function leaf" in refusal(data)


def test_a_string_index_is_checked():
    data = bytearray(samples("mid.isa")[0][1])
    data[0xF8] = 34
    assert refusal(data) == (
        "error: a.isa: function mid: its variables refer to string 34, but there are 34"
        " (at offset 248)"
    )


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (File([Unit("k", stripped=True)]), "kernel k: its code (4 bytes from"),
        (File(functions=[Unit("f", stripped=True)]), "function f: its code (4 bytes from"),
        (File(functions=[Unit("f", GLOBAL, defined=False)]), "is a definition with no body"),
        (File(functions=[Unit("f", defined=False, functions=[(0, 1)])]), "refers to function 1"),
        (File(functions=[Unit("f", 3)]), "linkage 3 is not 0, 1 or 2"),
        (File(variables=[Variable("v", 3)]), "linkage 3 is not 0, 1 or 2"),
        (File(variables=[Variable("v", GLOBAL, 0xA1)]), "v has the unknown alignment code 10"),
    ],
)
def test_an_impossible_entry_is_refused(file, expected):
    assert expected in refusal(file)


def test_padding_is_ignored():
    file = File([Unit("k", binaries=[(5, b"gen")])])
    padded = visa.link(named(encode(file, padding=3))).image
    assert decode(padded) == decode(encode(file))
