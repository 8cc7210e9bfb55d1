"""What Intel's own linker got wrong, a fault to each heading."""

import struct

import pytest
from visa.objects import (
    EXTERN,
    GLOBAL,
    STATIC,
    File,
    Unit,
    Variable,
    calling,
    decode,
    encode,
    extern,
    fcall,
    link,
    named,
    names,
    refusal,
    samples,
)

from fitlink import LinkError, visa

BINARIES = [(5, b"for Skylake"), (200, b"for a platform yet to come")]


def user(**more):
    """A kernel that needs `library()`."""
    kernel = Unit("k", functions=[(7, 0)], variables=[(9, 0)], **more)
    return File([kernel], [extern("f")], [Variable("v", EXTERN)])


def library(**variable):
    return File([], [Unit("f", GLOBAL)], [Variable("v", GLOBAL, **variable)])


# It never set linkage, so that each definition read as an extern.


def test_definitions_come_out_static():
    output = link(user(), library())
    assert [entry.linkage for entry in output.functions + output.variables] == [STATIC, STATIC]


def test_a_function_that_it_left_extern_is_still_a_definition():
    [function] = link(File([Unit("k", functions=[(0, 0)])], [Unit("f", EXTERN)])).functions
    assert (function.linkage, function.defined) == (STATIC, True)


# It dropped GEN binaries without a word.


@pytest.mark.parametrize("stripped", [False, True])
def test_gen_binaries_are_carried_over(stripped):
    first = File([Unit("dropped", binaries=[(3, b"other")]), calling("caller", "f")])
    second = File([calling("k", "f", binaries=BINARIES, stripped=stripped)], [Unit("f")])
    linked = visa.link(named(first, second), ["caller", "k"])
    assert [kernel.binaries for kernel in decode(linked.image).kernels] == [[], BINARIES]
    assert not linked.warnings


def test_a_stale_binary_is_dropped_with_a_warning():
    linked = visa.link(samples("kernel_indirect.isa", "lib.isa"))
    assert decode(linked.image).kernels[0].binaries == []
    assert list(map(str, linked.warnings)) == [
        "warning: the GEN binaries of kernel ind_k in kernel_indirect.isa"
        " were compiled without function leaf in lib.isa, so they are dropped"
    ]


def test_a_binary_is_stale_through_any_chain_of_calls():
    kernels = [calling(f"k_{name}", name, binaries=BINARIES) for name in ("a", "b", "local")]
    functions = [calling("a", "b"), calling("b", "a", "far"), Unit("local")]
    output = link(File(kernels, functions), File(functions=[Unit("far")]))
    assert [kernel.binaries for kernel in output.kernels] == [[], [], BINARIES]


def test_a_stripped_kernel_is_never_left_without_code():
    message = refusal(user(binaries=BINARIES, stripped=True), library())
    assert "kernel k in a.isa were compiled without function f in b.isa" in message
    assert "the kernel is stripped" in message


# It merged inputs of different versions.


@pytest.mark.parametrize("minor", [3, 5])
def test_versions_do_not_mix(minor):
    message = refusal(File([Unit("k")]), File(functions=[Unit("f")], version=(3, minor)))
    assert f"b.isa is vISA 3.{minor}, but a.isa is vISA 3.6" in message


# It checked no magic, offset, size, relocation or count.


@pytest.mark.parametrize(
    ("offset", "patch", "expected"),
    [
        (0, b"\x7fELF", "not a vISA object"),
        (4, b"\4\3", "vISA version 4.3 is not supported"),
        (4, b"\2\0", "vISA version 2.0 is not supported"),
        (6, b"\xff\xff", "header: cut short in"),
        (15, struct.pack("<I", 0xFFFFFFFF), "(393 bytes at offset 4294967295) runs past the end"),
        (15, struct.pack("<I", 35), "kernel main_k (393 bytes at offset 35) overlaps the header"),
        (19, struct.pack("<I", 394), "(394 bytes at offset 36) runs past the end"),
        (19, struct.pack("<I", 392), "is not between its declarations"),
        (19, struct.pack("<I", 0), "kernel main_k: cut short in its strings"),
        (23, struct.pack("<I", 330), "has its inputs at offset 329, but the header says 330"),
        (36, struct.pack("<I", 0xFFFFFFFF), "kernel main_k: cut short in its strings"),
        (329, struct.pack("<I", 0x40000000), "kernel main_k: cut short in its inputs"),
    ],
)
def test_a_wrong_field_is_refused(offset, patch, expected):
    data = bytearray(samples("kernel.isa")[0][1])
    data[offset : offset + len(patch)] = patch
    message = refusal(data)
    assert message.startswith("error: a.isa: ")
    assert expected in message


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        (Unit("k", functions=[(0, 1)]), "refers to function 1, but the file has 1"),
        (Unit("k", variables=[(0, 2)]), "refers to variable 2, but the file has 2"),
        (Unit("k", aliases=[2]), "refers to variable 2, but the file has 2"),
    ],
)
def test_a_position_outside_its_table_is_refused(unit, expected):
    variables = [Variable("v", STATIC), Variable("w", STATIC)]
    assert expected in refusal(File([unit], [Unit("f", STATIC)], variables))


def test_a_count_is_refused_when_it_outgrows_its_field():
    def using(name, count):
        kernel = Unit(name, variables=[(number, number) for number in range(count)])
        return encode(File([kernel], variables=[Variable("v", STATIC)] * count))

    most = using("most", 65534)
    assert len(decode(visa.link(named(most, using("k", 1))).image).variables) == 65535
    expected = "error: the number of variables is 65536, but vISA 3.6 allows at most 65535"
    assert refusal(most, using("k", 2)) == expected


@pytest.mark.parametrize("table", ["kernels", "functions"])
def test_the_writer_refuses_any_overfull_table(table):
    contents = visa.read("a.isa", encode(user()))
    setattr(contents, table, getattr(contents, table) * 65536)
    with pytest.raises(LinkError, match=f"the number of {table} is 65536"):
        visa.write(contents)


# It wrote two kernels of one name.


@pytest.mark.parametrize("kernels", [[], ["k"]])
def test_two_kernels_of_one_name_are_refused(kernels):
    message = refusal(File([Unit("k")]), File([Unit("k")]), kernels=kernels)
    assert message == "error: duplicate kernel k: defined in a.isa and b.isa"


def test_a_clash_between_kernels_that_are_left_out_does_no_harm():
    output = link(File([Unit("k"), Unit("main")]), File([Unit("k")]), kernels=["main"])
    assert names(output.kernels) == ["main"]


# It took linkage from an entry's position in its table.


def test_linkage_is_each_entrys_own():
    kernel = Unit("k", functions=[(0, 0), (1, 2)])
    first = File([kernel], [Unit("f", STATIC, code=b"mine"), Unit("h", GLOBAL), extern("g")])
    second = File([], [Unit("g", STATIC), Unit("f", GLOBAL), Unit("g", GLOBAL, code=b"theirs")])
    mine, theirs = link(first, second).functions
    assert mine.body.endswith(b"mine")
    assert theirs.body.endswith(b"theirs")


# It took empty relocation tables to mean that nothing is called, and never compared variables.


def builders_program():
    functions = [Unit("f0", GLOBAL), Unit("f1", GLOBAL, code=fcall(0), aliases=[1])]
    variables = [Variable("v0", GLOBAL), Variable("v1", GLOBAL)]
    return File([Unit("built", code=fcall(1))], functions, variables)


def test_a_program_without_relocations_stays_whole_and_in_place():
    output = link(builders_program())
    assert (names(output.functions), names(output.variables)) == (["f0", "f1"], ["v0", "v1"])
    assert not any(unit.functions or unit.variables for unit in output.kernels + output.functions)


def test_a_program_without_relocations_gains_them_if_it_must_move():
    output = link(user(), library(), builders_program())
    assert (names(output.functions), names(output.variables)) == (
        ["f", "f0", "f1"],
        ["v", "v0", "v1"],
    )
    assert output.kernels[1].functions == [(0, 1), (1, 2)]
    assert (output.functions[2].functions, output.functions[2].variables) == ([(0, 1)], [(1, 2)])


def test_a_library_without_relocations_keeps_what_its_code_uses():
    functions = [Unit("dead", GLOBAL), Unit("f", GLOBAL, code=fcall(2)), Unit("g", GLOBAL)]
    output = link(user(), File([], functions, [Variable("v", GLOBAL)]))
    assert (names(output.functions), output.functions[0].functions) == (["f", "g"], [(2, 1)])


def test_calls_by_name_need_no_relocations():
    image = visa.link(samples("kernel.isa", "mid.isa", "lib.isa")).image
    assert names(decode(image).functions) == ["mid", "leaf"]


@pytest.mark.parametrize(
    ("variable", "spelled"), [({"properties": 0x27}, "f[8]"), ({"elements": 9}, "d[9]")]
)
def test_a_variable_has_one_type_and_size(variable, spelled):
    expected = f"error: variable v is {spelled} in b.isa, but d[8] in a.isa"
    assert refusal(user(), library(**variable)) == expected


# It garbled variables' attributes, and wrote every name length in 16 bits.


def test_attributes_of_a_file_scope_variable_are_refused():
    assert "b.isa: variable v has attributes" in refusal(user(), library(attribute_count=1))


@pytest.mark.parametrize(("version", "start"), [((3, 6), b"\1k"), ((3, 7), b"\1\0k")])
def test_a_name_length_has_the_width_of_its_version(version, start):
    assert visa.link(named(File([Unit("k")], version=version))).image[8:].startswith(start)


def test_a_name_too_long_for_its_version_is_refused():
    contents = visa.read("a.isa", encode(File([Unit("k" * 256)], version=(3, 7))))
    contents.version = contents.version._replace(minor=6)
    with pytest.raises(LinkError, match=r"is 256, but vISA 3\.6 allows at most 255"):
        visa.write(contents)


# It went by the file's name.


@pytest.mark.parametrize("name", ["build.isa.d/kernel.isa", "kernel.isa.1", "kernel.o"])
def test_the_name_of_a_file_does_not_matter(name):
    [(_, data)] = samples("kernel_indirect.isa")
    assert visa.is_visa(data)
    assert visa.link([(name, data)]).image == data
