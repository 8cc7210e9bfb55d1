"""The rules of a link, one at a time. test_intel_faults.py has more."""

from dataclasses import asdict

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
    faddr,
    fcall,
    link,
    named,
    names,
    refusal,
    samples,
)

from fitlink import LinkError, visa


def calls(name, linkage, *positions):
    return Unit(name, linkage, functions=list(enumerate(positions)))


def test_numbering_finishes_a_file_then_takes_externs_file_by_file():
    first = File(
        [calls("k", EXTERN, 0, 1, 2, 3)],
        [extern("b1"), extern("c1"), extern("b2"), calls("a1", STATIC, 4), Unit("a2", STATIC)],
    )
    second = File(
        [], [calls("b1", GLOBAL, 2), calls("b2", GLOBAL, 3), Unit("b3", STATIC), Unit("b4", STATIC)]
    )
    third = File([], [calls("c1", GLOBAL, 1), Unit("c2", STATIC)])
    output = link(first, second, third)
    assert names(output.functions) == ["b1", "c1", "b2", "a1", "a2", "b3", "b4", "c2"]


def test_an_undefined_function_comes_with_its_chain():
    first = File([calls("k", EXTERN, 0)], [extern("f"), Unit("g", STATIC)])
    second = File([], [calls("f", GLOBAL, 1), extern("g")])
    assert refusal(first, second) == (
        "error: undefined function g\n"
        "  referenced by function f in b.isa\n"
        "  referenced by kernel k in a.isa\n"
        "  function g in a.isa is not global"
    )


def test_a_function_does_not_define_a_variable():
    file = File([Unit("k", variables=[(0, 0)])], [Unit("v", GLOBAL)], [Variable("v", EXTERN)])
    assert refusal(file) == "error: undefined variable v\n  referenced by kernel k in a.isa"


def test_an_undefined_symbol_that_is_not_reached_is_no_error():
    functions = [Unit("f", STATIC), calls("dead", GLOBAL, 2), extern("missing")]
    output = link(File([calls("k", EXTERN, 0)], functions, [Variable("v", EXTERN)]))
    assert (names(output.functions), output.variables) == (["f"], [])


def test_long_chains_and_many_errors_are_cut_short():
    chain = [calls(f"f{n}", STATIC, n + 1) for n in range(2000)]
    chain[-1] = calls("last", STATIC, *range(2000, 2030))
    file = File([calls("k", EXTERN, 0)], chain + [extern(f"x{n}") for n in range(30)])
    errors = refusal(file).split("\nerror: ")
    assert errors[0].endswith("reached in 1900 more steps from kernel k in a.isa")
    assert errors[20:] == ["stopped after 20 errors"]


def test_a_call_by_name_to_nothing_is_a_warning():
    [doubt] = visa.link(samples("kernel.isa", "mid.isa")).warnings
    assert str(doubt) == (
        "warning: undefined function leaf, which function mid in mid.isa appears to call\n"
        "  referenced by kernel main_k in kernel.isa"
    )


def test_an_address_may_be_supplied_at_load_time():
    assert not visa.link(samples("kernel_indirect.isa")).warnings


def test_bytes_that_look_like_a_call_of_a_register_are_no_warning():
    kernel = Unit("k", strings=["%arg", "T1"], code=b"".join(map(fcall, range(5))))
    assert not visa.link(named(File([kernel]))).warnings


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("function", File(functions=[Unit("x", GLOBAL)])),
        ("function", File(functions=[Unit("x")])),
        ("variable", File(variables=[Variable("x", GLOBAL)])),
    ],
)
def test_a_duplicate_is_refused_even_if_unused(kind, file):
    expected = f"error: duplicate {kind} x: defined in b.isa and c.isa"
    assert refusal(File([Unit("k")]), file, file) == expected


def test_a_missing_kernel_lists_those_there_are():
    assert refusal(File([Unit("blur")]), File([Unit("scale")]), kernels=["blurr"]) == (
        "error: there is no kernel blurr in a.isa, b.isa\n"
        "  did you mean blur?\n"
        "  there is blur, in a.isa\n"
        "  there is scale, in b.isa"
    )
    assert refusal(File(functions=[Unit("f")])) == "error: there is no kernel in a.isa"
    assert refusal() == "error: no input files"


@pytest.mark.parametrize("kernels", ["two", b"two", ["two", b"two"]])
def test_a_kernel_is_named_as_text_or_bytes(kernels):
    assert names(link(File([Unit("one"), Unit("two")]), kernels=kernels).kernels) == ["two"]


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_any_buffer_is_an_input(kind):
    [(name, data)] = samples("kernel_indirect.isa")
    assert visa.is_visa(kind(data))
    assert visa.link([(name, kind(data))]).image == data


@pytest.mark.parametrize("by_name", [File([calling("k", "f")]), File([Unit("k")], [Unit("g")])])
def test_the_two_styles_do_not_mix(by_name):
    message = refusal(by_name, File(functions=[Unit("f", GLOBAL)]))
    assert "in a.isa is for calls by name, but b.isa is for calls by table position" in message


def test_a_kernel_that_calls_nothing_suits_either_style():
    output = link(File([Unit("plain")]), File([calls("k", EXTERN, 0)], [Unit("f", STATIC)]))
    assert (names(output.kernels), names(output.functions)) == (["plain", "k"], ["f"])


def test_an_address_taken_by_name_is_kept_in_the_index_style():
    kernel = Unit("k", functions=[(0, 0)], strings=["g", "h"], code=faddr(1))
    library = File(functions=[Unit("h", GLOBAL), Unit("g", GLOBAL)])
    output = link(File([kernel], [Unit("f", STATIC)]), library)
    assert (names(output.functions), output.kernels[0].functions) == (["f", "g"], [(0, 0)])


@pytest.mark.parametrize(("value", "kept"), [(b"", True), (b"\1", True), (b"\0\0\0\0", False)])
def test_an_extern_attribute_makes_an_entry_point(value, kept):
    functions = [calling("entry", "helper", attributes=[("Extern", value)]), Unit("helper")]
    assert names(link(File([Unit("k")], functions)).functions) == ["entry", "helper"] * kept


def test_an_entry_point_is_kept_in_the_index_style_too():
    entry = Unit("entry", GLOBAL, functions=[(0, 2)], attributes=[("Extern", b"")])
    library = File(functions=[Unit("dead", GLOBAL), entry, Unit("helper", STATIC)])
    assert names(link(File([Unit("k")]), library).functions) == ["entry", "helper"]


def aligned(declared, defined):
    user = File([Unit("k", variables=[(0, 0)])], [], [Variable("v", EXTERN, declared << 4 | 1)])
    return user, File(variables=[Variable("v", GLOBAL, defined << 4 | 1)])


@pytest.mark.parametrize(("code", "size"), [(3, 8), (5, 32), (6, 64), (7, 32), (8, 64), (9, 128)])
def test_a_variable_gets_the_strictest_alignment_that_is_asked_for(code, size):
    [doubt] = visa.link(named(*aligned(code, 2))).warnings
    assert f"asks for an alignment of {size}, but its definition in b.isa has 4" in str(doubt)
    assert link(*aligned(code, 2)).variables[0].properties == code << 4 | 1
    assert link(*aligned(2, code)).variables[0].properties == code << 4 | 1


def test_alignments_are_compared_in_bytes_and_not_by_code():
    assert not visa.link(named(*aligned(7, 6))).warnings


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        (512, lambda count: [Unit(f"k{n}") for n in range(count)]),
        (4, lambda count: [Unit("k", binaries=[(n, b"gen") for n in range(count)])]),
        (255, lambda count: [Unit("k" * count)]),
    ],
)
def test_the_limits_of_the_run_time_are_warnings(limit, make):
    assert not visa.link(named(File(make(limit), version=(4, 1)))).warnings
    [doubt] = visa.link(named(File(make(limit + 1), version=(4, 1)))).warnings
    assert doubt.facts == {"value": limit + 1, "limit": limit}


def test_why_live():
    linked = visa.link(samples("kernel.isa", "kernel_indirect.isa", "mid.isa", "lib.isa"), "main_k")
    assert linked.why_live("leaf") == (
        "function leaf in lib.isa is kept\n"
        "  referenced by function mid in mid.isa\n"
        "  referenced by kernel main_k in kernel.isa, which is a chosen kernel"
    )
    assert linked.why_live("*_k") == (
        "kernel main_k in kernel.isa is kept: it is a chosen kernel\n"
        "kernel ind_k in kernel_indirect.isa is dropped: it was not chosen"
    )
    assert linked.why_live("unused").endswith("is dropped: no chosen kernel reaches it")
    assert linked.why_live("lief") == "no kernel, function or variable matches lief"


def test_why_live_takes_either_spelling_of_a_mangled_name():
    entry = calling("_Z5entryv", attributes=[("Extern", b"")])
    linked = visa.link(named(File([Unit("k")], [entry])))
    expected = "function entry() in a.isa is kept: it has the Extern attribute"
    assert linked.why_live("_Z5entryv") == linked.why_live("entry()") == expected


def test_listing():
    file = File(
        [Unit("k", binaries=[(12, bytes(48))], stripped=True)],
        [Unit("f", STATIC), extern("g")],
        [Variable("v", GLOBAL, 0x5E, 24)],
        version=(3, 3),
    )
    data = encode(file)
    sizes = [len(unit.body) for unit in decode(data).kernels + decode(data).functions]
    binaries = [{"platform": 12, "size": 48}]
    assert asdict(visa.list_contents("a.isa", data)) == {
        "version": "3.3",
        "size": len(data),
        "kernels": [{"name": "k", "size": sizes[0], "stripped": True, "binaries": binaries}],
        "functions": [
            {"name": "f", "size": sizes[1], "linkage": "static"},
            {"name": "g", "size": 0, "linkage": "extern"},
        ],
        "variables": [{"name": "v", "size": 48, "linkage": "global", "type": "hf", "elements": 24}],
    }


def test_a_function_in_the_name_style_is_listed_as_global():
    listing = visa.list_contents(*samples("lib.isa")[0])
    assert [(f.name, f.size, f.linkage) for f in listing.functions] == [
        ("leaf", 347, "global"),
        ("unused", 351, "global"),
    ]


def test_errors_carry_the_symbol_and_files_as_data():
    with pytest.raises(LinkError) as caught:
        visa.link(samples("kernel.isa", "mid.isa", "mid.isa"))
    [problem] = caught.value.diagnostics
    assert problem.code == "duplicate-symbol"
    assert problem.facts == {"symbol": "mid", "files": ["mid.isa", "mid.isa"]}
