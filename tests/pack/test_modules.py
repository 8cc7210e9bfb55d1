"""Module graphs: the bytes of each layout, and reading them back."""

import json
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command, run

from fitlink import LinkError
from fitlink.pack import Module, load, save, serialize

SYMBOLS = {
    "0.6": "__tvm_dev_mblob",
    "0.19.0": "__tvm_dev_mblob",
    "0.21": "__tvm_ffi_library_bin",
    None: "__tvm_ffi__library_bin",
}


def word(number):
    return struct.pack("<Q", number)


def string(data):
    return word(len(data)) + data


def vector(*numbers):
    return word(len(numbers)) + b"".join(map(word, numbers))


def kernels(code, tvm):
    """The payload of a cuda or hip module with one function."""
    function = string(b"k") * 2 + word(1) + b"\3\x40\1\0" + word(1) + string(b"threadIdx.x")
    tags = word(1) + bytes(4) if tvm == "0.21" else b""
    return string(b"ptx") + word(1) + function + tags + string(code)


def shape(module):
    return module.kind, module.payload, [shape(child) for child in module.imports]


def test_the_bytes_of_each_layout():
    root = Module("llvm", imports=[Module("a", b"A"), Module("c", imports=[Module("b", b"BB")])])
    host, a, b = string(b"_lib"), string(b"a"), string(b"b")
    tree = vector(0, 2, 2, 2) + vector(1, 2)
    assert serialize(root) == string(tree + host + b + string(b"BB") + a + string(b"A"))
    old = string(word(4) + host + b + b"BB" + a + b"A" + string(b"_import_tree") + tree)
    assert serialize(root, "0.7") == serialize(root, "0.21") == old
    assert serialize(root, "0.6") == string(word(2) + a + b"A" + b + b"BB")


def test_lone_host_code():
    assert serialize(Module("llvm")) == string(vector(0, 0) + vector() + string(b"_lib"))
    assert serialize(Module("llvm"), "0.19") == string(word(0))
    for source in (serialize(Module("llvm")), string(word(0)), "/bin/sh"):
        assert shape(load(source)) == ("_lib", b"", [])


def test_a_shared_import_is_stored_once_and_stays_shared():
    shared = Module("shared", b"only once")
    blob = serialize(
        Module("top", imports=[Module("left", b"", [shared]), Module("right", b"", [shared])])
    )
    assert blob.count(b"only once") == 1
    left, right = load(blob).imports
    assert left.imports[0] is right.imports[0]


def test_a_cycle_caused_by_the_merge_names_its_modules():
    inner = Module("cuda", imports=[Module("hip", imports=[Module("c", name="helper")])])
    with pytest.raises(LinkError) as failure:
        serialize(Module("vm", imports=[Module("llvm", imports=[Module("x"), inner], name="main")]))
    assert "merging the host modules" in str(failure.value)
    assert "llvm 'main' -> cuda -> hip -> c 'helper'" in str(failure.value)


@pytest.mark.parametrize("length", [1, 3])
def test_a_cycle_of_the_users_own_is_refused(length):
    ring = [Module(f"m{index}") for index in range(length)]
    for module, following in zip(ring, ring[1:] + ring[:1], strict=True):
        module.imports.append(following)
    with pytest.raises(LinkError, match=r"the imports form a cycle: .*m0"):
        serialize(ring[0])


def test_a_long_chain_needs_no_recursion():
    root = Module("leaf")
    for _ in range(5000):
        root = Module("link", imports=[root])
    assert len(list(load(serialize(root)).walk())) == 5001


trees = st.recursive(
    st.tuples(st.sampled_from(["cuda", "hip"]), st.binary(max_size=20), st.just([])),
    lambda inner: st.tuples(st.just("opencl"), st.binary(max_size=20), st.lists(inner, max_size=3)),
    max_leaves=8,
)


@given(st.lists(trees, max_size=3), st.sampled_from(["0.19", "0.21", None]))
def test_a_tree_comes_back_as_it_was(imports, tvm):
    def grow(tree):
        kind, code, children = tree
        return Module(kind, kernels(code, tvm), map(grow, children))

    root = Module("_lib", imports=map(grow, imports))
    blob = serialize(root, tvm)
    assert shape(load(blob)) == shape(root)
    assert serialize(load(blob), tvm) == blob


def sample(tvm):
    return Module(
        "_lib", imports=[Module(kind, kernels(kind.encode(), tvm)) for kind in ("cuda", "hip")]
    )


@pytest.mark.parametrize("tvm", SYMBOLS)
@pytest.mark.parametrize("form", ["o", "so", "c", "ll"])
def test_a_system_library_registers_and_is_read_back_in_every_form(form, tvm):
    save(sample(tvm), f"tree.{form}", tvm=tvm, system=True, prefix="p_")
    function = "TVMBackendRegisterSystemLibSymbol" if tvm else "TVMFFIEnvModRegisterSystemLibSymbol"
    Path("main.c").write_text(
        f"""int printf(const char *, ...);
        int {function}(const char *name, long *blob) {{ return printf("%s %ld", name, *blob); }}
        int main(void) {{}}"""
    )
    run("clang-22", "main.c", f"./tree.{form}")
    assert run("./a.out").stdout == f"p_{SYMBOLS[tvm]} {len(serialize(sample(tvm), tvm)) - 8}"
    holder = f"tree.{form}" if form in ("o", "so") else "a.out"
    assert shape(load(holder)) == shape(sample(tvm))


def test_a_prefix_chooses_among_system_libraries():
    for prefix in ("", "b_"):
        save(Module("data", prefix.encode()), f"{prefix}tree.o", system=True, prefix=prefix)
    run("gcc", "-shared", "-s", "tree.o", "b_tree.o", "-o", "both.so")
    assert [load("both.so", prefix=prefix).payload for prefix in ("", "b_")] == [b"", b"b_"]
    assert "'', 'b_'" in command("modules", "list", "both.so", status=1).stderr


@pytest.mark.parametrize(
    ("root", "options", "message"),
    [
        (Module("a"), {"prefix": "p_"}, "only for a system library"),
        (Module("a"), {"prefix": "p-", "system": True, "form": "c"}, "cannot name a symbol"),
        (Module("a"), {"tvm": "latest"}, "not a version"),
        (Module("a"), {"tvm": "0.6"}, "before 0.7"),
        (Module("_import_tree"), {}, "cannot be the kind"),
        (Module("_lib", b"lost"), {}, "cannot have a payload"),
        (Module("c", objects=["a.o"]), {"form": "c"}, "cannot hold host objects"),
        (load(string(word(0))), {"form": "so"}, "does not carry the objects"),
    ],
)
def test_what_cannot_be_stored_is_refused(root, options, message):
    with pytest.raises(LinkError, match=message):
        save(root, **options)


def test_an_unknown_kind_stops_the_reader_of_an_old_layout():
    with pytest.raises(LinkError, match="cannot tell where the npu module ends"):
        load(serialize(Module("_lib", imports=[Module("npu", b"code")]), "0.19"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (vector(0, 1) + vector(1) + string(b"_lib"), "module 1 is imported, but there are 1"),
        (vector(0, 1) + vector(0) + string(b"_lib"), "form a cycle"),
        (vector(0, 2, 1) + vector(1), "do not divide"),
        (vector(0, 0) + vector() + string(b"a") + word(2**63), f"{2**63} bytes should follow"),
        (vector(0, 0) + vector() + string(b"\xff"), "is not text"),
        (vector(0, 0) + vector() + string(b"_lib") + b"x", "1 bytes follow the last module"),
    ],
)
def test_damage_is_named(body, message):
    with pytest.raises(LinkError, match=message):
        load(string(body))


@pytest.mark.parametrize("tvm", SYMBOLS)
def test_every_truncation_is_refused(tvm):
    blob = serialize(sample(tvm), tvm)
    for length in range(len(blob)):
        for cut in (blob[:length], string(blob[8:length])):
            with pytest.raises(LinkError, match="damaged"):
                load(cut)


@settings(max_examples=500)
@given(st.sampled_from(list(SYMBOLS)), st.integers(0, 2000), st.binary(min_size=1, max_size=8))
def test_an_overwritten_object_is_refused_or_read(tvm, position, noise):
    data = bytearray(save(sample(tvm), tvm=tvm))
    position %= len(data)
    data[position : position + len(noise)] = noise
    try:
        assert len(list(load(data).walk())) <= 3
    except LinkError as failure:
        assert failure.diagnostics[0].place == "<memory>"


def test_the_command_lists_and_extracts():
    save(Module("vm", b"12345", [Module("llvm", imports=[Module("../hip", b"code")])]), "tree.o")
    assert command("modules", "list", "tree.o").stdout.splitlines() == [
        "0  vm: 5 bytes; imports 1",
        "1  _lib: host code; imports 2",
        "2  ../hip: 4 bytes",
    ]
    listing = json.loads(command("modules", "list", "tree.o", "--json").stdout)
    assert listing["modules"][0] == {"kind": "vm", "size": 5, "imports": [1]}
    command("modules", "extract", "tree.o", "-o", "out")
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {
        "0000-vm.bin": b"12345",
        "0002-___hip.bin": b"code",
    }
