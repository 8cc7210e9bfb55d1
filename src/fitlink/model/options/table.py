"""Every link option but -z: its spellings, its argument, its effect and its help.

A row's effect is one of
- `(field, value)`: set a field of `Options`, or with "mode." of the current `Mode`;
- `(field, type)`: store the argument as `bytes`, `int` or `list` (appended);
- `(field, (choice, ...))`: store one of some words;
- a function of the options and the argument;
- `IGNORED`, and then the help gives the reason.

An argument in brackets is optional, and must be joined with "=". One that is called FILE or DIR
is a path on the host. Anything not here is refused.
"""

from __future__ import annotations

from fitlink.model.options import Input, Options
from fitlink.native.host import STANDARD_OUTPUT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

    Action: TypeAlias = Callable[[Options, bytes], None]
    Row: TypeAlias = tuple[str, str, tuple[str, object] | Action | None, str]

IGNORED = None
BUILD_ID_STYLES = (b"fast", b"md5", b"sha1", b"sha256", b"uuid")
FINAL_PLUGIN_OPTIONS = (b"thinlto-index-only", b"emit-llvm", b"emit-asm", b"disable-output")


def _input(kind: str) -> Action:
    return lambda options, name: options.inputs.append(Input(kind, name, options.mode))


def _push_state(options: Options, _: bytes) -> None:
    options.saved_modes.append(options.mode)


def _pop_state(options: Options, _: bytes) -> None:
    if not options.saved_modes:
        raise ValueError("there is no --push-state before it")
    options.mode = options.saved_modes.pop()


def _input_format(options: Options, name: bytes) -> None:
    if not name.startswith((b"binary", b"default", b"elf")):
        raise ValueError("expected binary, default or an ELF format")
    options.mode = options.mode.changed(binary=name == b"binary")


def _output_format(options: Options, name: bytes) -> None:
    is_elf = name.startswith(b"elf") and b"big" not in name
    if is_elf or name in (b"binary", b"ihex", b"srec", b"uf2"):
        options.format = name.decode(errors="replace")
    else:
        raise ValueError("expected binary, ihex, srec, uf2 or a little-endian ELF format")


def _also_write(options: Options, text: bytes) -> None:
    from fitlink.model.options.finishing import read_extra_output

    options.extra_outputs += (read_extra_output(text),)


def _uf2_family(options: Options, text: bytes) -> None:
    from fitlink.model.options.finishing import read_uf2_family

    options.uf2_family = read_uf2_family(text)


def _gap_fill(options: Options, text: bytes) -> None:
    from fitlink.model.options.finishing import read_gap_fill

    options.gap_fill = read_gap_fill(text)


def _checksum(options: Options, text: bytes) -> None:
    from fitlink.model.options.finishing import read_checksum

    options.add_checksum(read_checksum(text))


def _build_id(options: Options, style: bytes) -> None:
    if style == b"tree":  # lld's name for it.
        style = b"sha1"
    elif style.startswith(b"0x"):
        bytes.fromhex(style[2:].decode())
    elif style not in (b"", b"none", *BUILD_ID_STYLES):
        raise ValueError("expected none, fast, md5, sha1, sha256, uuid or 0xHEX")
    options.build_id = None if style == b"none" else style or b"fast"


def _package_metadata(options: Options, text: bytes) -> None:
    from fitlink.model.options.package_metadata import read_metadata

    options.package_metadata = text and read_metadata(text)


def _shrink(options: Options, text: bytes) -> None:
    from fitlink.model.options.shrinking import read_techniques

    options.shrink = read_techniques(text)


def _packing(options: Options, name: bytes) -> None:
    _only(b"relr", b"none")(options, name)
    options.pack_relative = name == b"relr"


def _hexadecimal(text: bytes) -> int:
    if not 0 <= (address := int(text, 16)) < 1 << 64:
        raise ValueError("the address does not fit in 64 bits")
    return address


def _section_start(options: Options, pair: bytes) -> None:
    name, equals, address = pair.rpartition(b"=")
    if not equals:
        raise ValueError("expected SECTION=ADDRESS")
    options.section_starts[name] = _hexadecimal(address)


def _start_of(section: bytes) -> Action:
    return lambda options, address: _section_start(options, section + b"=" + address)


def _segment(name: bytes) -> Action:
    return lambda options, address: options.segment_starts.update({name: _hexadecimal(address)})


def _omagic(options: Options, _: bytes) -> None:
    options.paged, options.writable_text = False, True
    options.mode = options.mode.changed(static=True)


def _relocatable(options: Options, _: bytes) -> None:
    options.relocatable = True
    options.mode = options.mode.changed(static=True)


def _debug_compression(options: Options, method: bytes) -> None:
    methods = {b"none": "", b"zlib": "zlib", b"zlib-gabi": "zlib", b"zstd": "zstd"}
    if method not in methods:
        raise ValueError("expected none, zlib or zstd")
    options.debug_compression = methods[method]


def _profile_sort(options: Options, method: bytes) -> None:
    if method not in (b"", b"none", b"hfsort", b"cdsort"):
        raise ValueError("expected none, hfsort or cdsort")
    options.sorts_by_profile = method != b"none"


def _no_undefined(options: Options, method: bytes) -> None:
    methods = {
        b"report-all": (False, False),
        b"ignore-all": (True, True),
        b"ignore-in-object-files": (True, False),
        b"ignore-in-shared-libs": (False, True),
    }
    if method not in methods:
        raise ValueError(f"expected one of {b', '.join(methods).decode()}")
    options.allow_undefined, options.allow_library_undefined = methods[method]


def _exclude_libraries(options: Options, names: bytes) -> None:
    options.excluded_libraries += names.replace(b":", b",").split(b",")


def _sort_common(options: Options, order: bytes) -> None:
    if order not in (b"", b"ascending", b"descending"):
        raise ValueError("expected ascending or descending")
    options.sort_common = order.decode() or "descending"


def _threads(options: Options, count: bytes) -> None:
    options.threads = min(max(int(count or 0), 0), 256)


def _plugin(options: Options, path: bytes) -> None:
    options.plugins[path] = options.plugins.pop(path, [])


def _plugin_option(options: Options, option: bytes) -> None:
    options.ends_in_plugin |= option.partition(b"=")[0] in FINAL_PLUGIN_OPTIONS
    next(reversed(options.plugins.values()), options.llvm_options).append(option)


def _llvm(prefix: bytes) -> Action:
    return lambda options, value: options.llvm_options.append(prefix + value)


def _llvm_final(name: bytes) -> Action:
    def store(options: Options, value: bytes) -> None:
        options.ends_in_plugin = True
        options.llvm_options.append(name + b"=" + value if value else name)

    return store


def _output(options: Options, path: bytes) -> None:
    options.output = STANDARD_OUTPUT if path == b"-" else path


def _dynamic_globs(globs: bytes) -> Action:
    return lambda options, _: options.dynamic_globs.extend(globs.split())


def _unique(options: Options, glob: bytes) -> None:
    options.unique_orphans |= not glob
    options.unique_sections += [glob] if glob else []


def _shuffle(options: Options, choice: bytes) -> None:
    glob, _, seed = choice.rpartition(b"=")
    options.shuffles.append((glob or b"*", int(seed or b"0", 0)))


def _color(options: Options, when: bytes) -> None:
    _only(b"auto", b"always", b"never")(options, when or b"auto")
    options.color = when.decode() or "auto"


def _only(*accepted: bytes) -> Action:
    def check(_: Options, word: bytes) -> None:
        if word not in accepted:
            raise ValueError(f"only {b' or '.join(accepted).decode()} is supported")

    return check


def _report(options: Options, path: bytes) -> None:
    if not path.lower().endswith((b".json", b".html")):
        raise ValueError("the name must end in .json or .html")
    options.reports.append(path)


# fmt: off
OPTIONS: dict[str, list[Row]] = {
    "Inputs": [
        ("l library", "NAME", _input("library"), "Link libNAME.so or libNAME.a; -l:FILE names it exactly"),
        ("L library-path", "DIR", ("search_paths", list), "Search DIR for libraries and scripts"),
        ("T script", "FILE", _input("script"), "Lay the output out by a linker script"),
        ("dT default-script", "FILE", ("default_script", bytes), "The same, unless there is a -T"),
        ("R just-symbols", "FILE", _input("symbols"), "Take a linked file's addresses; a folder, or in a dynamic link a name that is not found, is a run path"),
        ("b format", "FORMAT", _input_format, "Read later inputs as binary, or as default"),
        ("( start-group", "", _input("begin"), "Search the archives up to --end-group repeatedly"),
        (") end-group", "", _input("end"), "End a group"),
        ("start-lib", "", _input("start-lib"), "Treat the objects up to --end-lib as an archive's members"),
        ("end-lib", "", _input("end-lib"), "End them"),
        ("whole-archive", "", ("mode.whole_archive", True), "Take every member of later archives"),
        ("no-whole-archive", "", ("mode.whole_archive", False), "Take only the members needed"),
        ("as-needed", "", ("mode.as_needed", True), "Depend on later shared libraries only if they are used"),
        ("no-as-needed", "", ("mode.as_needed", False), "Depend on every later shared library"),
        ("copy-dt-needed-entries add-needed", "", ("mode.copy_needed", True), "Let objects use the libraries that later shared libraries need"),
        ("no-copy-dt-needed-entries no-add-needed", "", ("mode.copy_needed", False), "Do not"),
        ("static Bstatic dn non_shared", "", ("mode.static", True), "Use no shared libraries from here on"),
        ("Bdynamic dy call_shared", "", ("mode.static", False), "Prefer shared libraries from here on"),
        ("push-state", "", _push_state, "Save the state of the options above"),
        ("pop-state", "", _pop_state, "Restore it"),
        ("sysroot", "DIR", ("sysroot", bytes), "The root for paths that begin with = or $SYSROOT"),
        ("nostdlib", "", ("standard_paths", False), "Search only the folders given with -L"),
        ("dependent-libraries", "", ("dependent_libraries", True), "Link the libraries that objects name in .deplibs (the default)"),
        ("no-dependent-libraries", "", ("dependent_libraries", False), "Do not"),
        ("dependency-file", "FILE", ("dependency_file", bytes), "Write a make rule that lists every file read"),
        ("reproduce", "FILE", ("reproduce", bytes), "Write a tar file with which the link can be repeated anywhere"),
        ("chroot", "DIR", ("chroot", bytes), "Look for all inputs under DIR, as that does"),
        ("chroot-folder", "DIR", ("chroot_folder", bytes), "The folder in it that relative paths start from"),
        ("keep-gpu", "GPU", ("kept_gpus", list), "Drop the CUDA and HIP code that this GPU would not load; repeatable"),
        ("kernel", "NAME", ("kernels", list), "Link this vISA kernel, and not all of them"),
    ],
    "Output": [
        ("o output", "FILE", _output, "Write FILE instead of a.out; - is the standard output"),
        ("m", "EMULATION", ("emulation", bytes), "The target, which otherwise follows from the inputs"),
        ("oformat", "FORMAT", _output_format, "Write ELF, binary, ihex, srec or uf2"),
        ("also-write", "FILE", _also_write, "Write a .bin, .hex, .srec, .uf2 or .elf too; repeatable"),
        ("uf2-family", "ID", _uf2_family, "The device that a UF2 file is for, by name or number"),
        ("gap-fill", "BYTE", _gap_fill, "Fill the gaps between loaded sections, in every format"),
        ("checksum", "SYMBOL:SUM", _checksum, "Store a CRC or SHA-256 of the image, or add :START:END"),
        ("shared Bshareable", "", ("shared", True), "Make a shared library"),
        ("pie pic-executable", "", ("pie", True), "Make a position-independent executable"),
        ("no-pie no-pic-executable", "", ("pie", False), "Make an executable with fixed addresses"),
        ("r i relocatable Ur", "", _relocatable, "Make an object for another link"),
        ("d dc dp", "", ("define_commons", True), "With -r, allocate common symbols, as a final link does"),
        ("force-group-allocation", "", ("dissolve_groups", True), "With -r, treat groups' members as plain sections"),
        ("q emit-relocs", "", ("emit_relocations", True), "Keep the inputs' relocations, for later tools"),
        ("compress-debug-sections", "METHOD", _debug_compression, "none, zlib or zstd"),
        ("gdb-index", "", ("gdb_index", True), "Add .gdb_index, with which gdb starts sooner; compile with -ggnu-pubnames"),
        ("no-gdb-index", "", ("gdb_index", False), "Do not"),
        ("debug-names", "", ("debug_names", True), "Merge the objects' .debug_names into one index"),
        ("no-debug-names", "", ("debug_names", False), "Put them end to end"),
        ("e entry", "SYMBOL", ("entry", bytes), "Start at a symbol or an address"),
        ("build-id", "[STYLE]", _build_id, "Add a build id: fast, md5, sha1, sha256, uuid, 0xHEX or none"),
        ("package-metadata", "[JSON]", _package_metadata, "Add .note.package, in which distributions name the package"),
        ("eh-frame-hdr", "", ("eh_frame_hdr", True), "Add the search table for unwinding"),
        ("no-eh-frame-hdr", "", ("eh_frame_hdr", False), "Leave it out"),
        ("ld-generated-unwind-info", "", ("plt_unwind", True), "x86: add unwind records for the PLT (the default)"),
        ("no-ld-generated-unwind-info", "", ("plt_unwind", False), "Leave them out"),
        ("s strip-all", "", ("strip", "all"), "Leave out symbols and debug information"),
        ("S strip-debug", "", ("strip", "debug"), "Leave out debug information"),
        ("x discard-all", "", ("discard", "all"), "Leave out local symbols"),
        ("X discard-locals", "", ("discard", "locals"), "Leave out the compiler's .L labels"),
        ("discard-none", "", ("discard", "none"), "Keep all local symbols"),
        ("retain-symbols-file", "FILE", ("retained_list", bytes), "Keep only the symbols listed, in spite of -s; exports are not affected"),
        ("O", "LEVEL", ("optimize", int), "From 2, share the tails of strings, as firmware always does"),
    ],
    "Dynamic linking": [
        ("h soname", "NAME", ("soname", bytes), "The name that programs record for this library"),
        ("I dynamic-linker", "PATH", ("interpreter", bytes), "The program interpreter"),
        ("no-dynamic-linker", "", ("no_interpreter", True), "Name none, as a static PIE does"),
        ("rpath", "PATH", ("run_paths", list), "Search PATH for libraries at run time"),
        ("rpath-link", "DIR", ("link_paths", list), "Search DIR first for the libraries that a library needs"),
        ("enable-new-dtags", "", ("new_dtags", True), "Record -rpath as DT_RUNPATH"),
        ("disable-new-dtags", "", ("new_dtags", False), "Record it as DT_RPATH"),
        ("f auxiliary", "NAME", ("auxiliaries", list), "Add DT_AUXILIARY"),
        ("F filter", "NAME", ("filters", list), "Add DT_FILTER"),
        ("audit", "NAME", ("auditors", list), "Add NAME to DT_AUDIT"),
        ("P depaudit", "NAME", ("dependency_auditors", list), "Add NAME to DT_DEPAUDIT"),
        ("apply-dynamic-relocs", "", ("apply_dynamic_relocations", True), "Store link-time values in the words that the loader relocates"),
        ("no-apply-dynamic-relocs", "", ("apply_dynamic_relocations", False), "Store zeros there, unless REL or packed relocations need the values"),
        ("init", "SYMBOL", ("init", bytes), "Call SYMBOL on loading"),
        ("fini", "SYMBOL", ("fini", bytes), "Call SYMBOL on unloading"),
        ("hash-style", "STYLE", ("hash_style", ("sysv", "gnu", "both")), "The symbol hash tables: sysv, gnu or both"),
        ("pack-dyn-relocs", "FORMAT", _packing, "relr or none, as -z pack-relative-relocs and its opposite"),
        ("E export-dynamic", "", ("export_dynamic", True), "Export all of an executable's symbols"),
        ("no-export-dynamic", "", ("export_dynamic", False), "Export only those that libraries use"),
        ("export-dynamic-symbol", "GLOB", ("exported", list), "Export these, and let them be interposed"),
        ("export-dynamic-symbol-list", "FILE", ("export_lists", list), "The same, from a file"),
        ("dynamic-list", "FILE", ("dynamic_lists", list), "The same, and bind all others locally"),
        ("dynamic-list-data", "", ("dynamic_data", True), "The same, for all variables"),
        ("dynamic-list-cpp-new", "", _dynamic_globs(b"_Zn[aw]* _Zd[al]*"), "The same, for operators new and delete"),
        ("dynamic-list-cpp-typeinfo", "", _dynamic_globs(b"_ZT[IS]*"), "The same, for C++ type information"),
        ("version-script", "FILE", ("version_scripts", list), "Assign versions and hide symbols"),
        ("default-symver", "", ("default_version", True), "Give exports that have no version one named after the library"),
        ("undefined-version", "", ("undefined_version", True), "Let a version script name symbols that are not defined"),
        ("no-undefined-version", "", ("undefined_version", False), "Refuse those"),
        ("exclude-libs", "NAMES", _exclude_libraries, "Export nothing from these archives, or from ALL"),
        ("Bsymbolic", "", ("symbolic", "all"), "Bind a library's references to its own definitions"),
        ("Bsymbolic-functions", "", ("symbolic", "functions"), "The same, for functions"),
        ("Bsymbolic-non-weak", "", ("symbolic", "non-weak"), "The same, for symbols that are not weak"),
        ("Bsymbolic-non-weak-functions", "", ("symbolic", "non-weak-functions"), "The same, for such functions"),
        ("Bno-symbolic", "", ("symbolic", ""), "Let all exported symbols be interposed"),
    ],
    "Symbols": [
        ("u undefined", "SYMBOL", ("undefined", list), "Pull SYMBOL from an archive, and keep it"),
        ("undefined-glob", "GLOB", ("undefined_globs", list), "The same, for each symbol that matches"),
        ("require-defined", "SYMBOL", ("required", list), "As -u, and fail if it is not defined"),
        ("defsym", "SYMBOL=VALUE", _input("defsym"), "Define a symbol by a script expression"),
        ("wrap", "SYMBOL", ("wrapped", list), "Send references to __wrap_SYMBOL, and __real_SYMBOL to it"),
        ("no-undefined", "", ("allow_undefined", False), "Refuse undefined symbols in a shared library too"),
        ("allow-shlib-undefined", "", ("allow_library_undefined", True), "Accept libraries with undefined symbols"),
        ("no-allow-shlib-undefined", "", ("allow_library_undefined", False), "Refuse them"),
        ("unresolved-symbols", "METHOD", _no_undefined, "report-all, ignore-all, ignore-in-object-files or ignore-in-shared-libs"),
        ("warn-unresolved-symbols", "", ("warn_unresolved", True), "Only warn of undefined symbols"),
        ("error-unresolved-symbols", "", ("warn_unresolved", False), "Refuse them"),
        ("allow-multiple-definition", "", ("allow_multiple_definitions", True), "Take the first of two definitions"),
        ("no-allow-multiple-definition", "", ("allow_multiple_definitions", False), "Refuse the second"),
        ("noinhibit-exec", "", ("forces_output", True), "Write the output in spite of undefined or duplicate symbols, values out of range, overlaps and assertions"),
        ("warn-backrefs", "", ("warn_backward", True), "Warn of a reference to an earlier archive, which GNU ld would refuse"),
        ("no-warn-backrefs", "", ("warn_backward", False), "Do not"),
        ("warn-backrefs-exclude", "GLOB", ("backward_exclusions", list), "Do not, for these archives or objects"),
        ("warn-common", "", ("warn_common", True), "Warn when a common symbol meets another definition"),
        ("no-warn-common", "", ("warn_common", False), "Do not"),
        ("sort-common", "[ORDER]", _sort_common, "Sort each file's common symbols by alignment"),
    ],
    "Layout": [
        ("gc-sections", "", ("gc_sections", True), "Drop the sections that nothing refers to"),
        ("no-gc-sections", "", ("gc_sections", False), "Keep them"),
        ("gc-keep-exported", "", ("gc_keep_exported", True), "Keep every symbol that could be exported"),
        ("icf", "MODE", ("icf", ("none", "safe", "all")), "Fold identical code and constants: none, safe or all"),
        ("ignore-data-address-equality", "", ("data_addresses_matter", False), "Fold constants whose addresses may be compared"),
        ("ignore-function-address-equality", "", ("function_addresses_matter", False), "Fold such functions, as --icf=all does"),
        ("keep-unique", "SYMBOL", ("unique", list), "Give SYMBOL an address of its own even so"),
        ("shrink", "[LIST]", _shrink, "Make Thumb or RISC-V firmware smaller, by all techniques or by these"),
        ("no-shrink", "", lambda options, _: setattr(options, "shrink", ()), "Do not"),
        ("shrink-exclude", "PATTERN", ("shrink_exclusions", list), "Leave the sections of these symbols, names or files as they are"),
        ("sort-section", "KEY", ("sort_section", ("name", "alignment")), "Sort each rule's sections by name or alignment"),
        ("symbol-ordering-file", "FILE", ("symbol_order", bytes), "Put the sections of the symbols listed first, in that order"),
        ("call-graph-profile-sort", "[METHOD]", _profile_sort, "Order functions by the profile that clang recorded; hfsort and cdsort both mean hfsort"),
        ("no-call-graph-profile-sort", "", ("sorts_by_profile", False), "Do not (the default)"),
        ("call-graph-ordering-file", "FILE", ("call_graph", bytes), "Order them by lines of caller, callee and count instead"),
        ("warn-symbol-ordering", "", ("warn_symbol_order", True), "Warn of listed symbols that are not in the output (the default)"),
        ("no-warn-symbol-ordering", "", ("warn_symbol_order", False), "Do not"),
        ("orphan-handling", "MODE", ("orphan_handling", ("place", "warn", "error", "discard")), "For sections that no rule takes: place, warn, error or discard"),
        ("unique", "[GLOB]", _unique, "Give each of these input sections, or each orphan, an output section of its own"),
        ("shuffle-sections", "[GLOB=SEED]", _shuffle, "Shuffle input sections; a seed of 0 or none is random, and -1 reverses them"),
        ("enable-non-contiguous-regions", "", ("spill", True), "Move what overflows a region to the next rule that takes it"),
        ("section-start", "SECTION=HEX", _section_start, "Put an output section at an address"),
        ("Ttext", "HEX", _start_of(b".text"), "The same, for .text"),
        ("Tdata", "HEX", _start_of(b".data"), "The same, for .data"),
        ("Tbss", "HEX", _start_of(b".bss"), "The same, for .bss"),
        ("Ttext-segment image-base", "HEX", _segment(b"text-segment"), "The address of the first segment"),
        ("Trodata-segment", "HEX", _segment(b"rodata-segment"), "The address of the read-only data"),
        ("Tldata-segment", "HEX", _segment(b"ldata-segment"), "The address of the large data"),
        ("n nmagic", "", ("paged", False), "Do not align segments to pages"),
        ("N omagic", "", _omagic, "The same, with writable code and no shared libraries"),
        ("no-omagic", "", lambda options, _: vars(options).update(paged=True, writable_text=False), "Undo their effect on segments"),
        ("rosegment", "", ("separate_code", True), "As -z separate-code"),
        ("no-rosegment", "", ("separate_code", False), "As -z noseparate-code"),
        ("execute-only", "", ("execute_only", True), "Make segments of code unreadable"),
        ("no-execute-only", "", ("execute_only", False), "Do not"),
        ("relax", "", ("relax", True), "Use shorter instruction sequences where they reach"),
        ("no-relax", "", ("relax", False), "Do not"),
        ("write-far-script", "FILE", ("far_script", bytes), "Write the script with which other linkers move large data as fitlink did"),
        ("check-sections", "", ("check_sections", True), "Refuse sections that overlap"),
        ("no-check-sections", "", ("check_sections", False), "Accept them"),
        ("plan", "FILE", ("plan", bytes), "Read a plan of memory, buffers and the stack"),
        ("core", "MEMORY", ("core", bytes), "Link for the AI Engine core of this tile of the plan"),
        ("stack-check", "", ("stack_check", True), "Warn if firmware's calls overrun its stack (the default)"),
        ("no-stack-check", "", ("stack_check", False), "Do not"),
    ],
    "Processors": [
        ("fix-cortex-a53-843419", "", ("fix_843419", True), "AArch64: work round this erratum of ADRP"),
        ("no-fix-cortex-a53-843419", "", ("fix_843419", False), "Do not"),
        ("fix-cortex-a53-835769", "", ("fix_835769", True), "AArch64: work round this erratum of multiply-accumulate"),
        ("no-fix-cortex-a53-835769", "", ("fix_835769", False), "Do not"),
        ("fix-cortex-a8", "", ("fix_cortex_a8", True), "Arm: work round its erratum of Thumb branches, as is the default for Armv7-A"),
        ("no-fix-cortex-a8", "", ("fix_cortex_a8", False), "Do not"),
        ("fix-arm1176", "", ("fix_arm1176", True), "Arm: before Armv6T2, make no BLX, for this core's erratum; the default"),
        ("no-fix-arm1176", "", ("fix_arm1176", False), "Make it from Armv5T on"),
        ("use-blx", "", ("use_blx", True), "Arm: make it whatever the build attributes say"),
        ("fix-v4bx", "", ("fix_v4bx", True), "Arm: replace BX with MOV PC, for Armv4 cores without Thumb"),
        ("pic-veneer", "", ("pic_veneer", True), "Arm: make veneers that hold no absolute address"),
        ("merge-exidx-entries", "", ("merge_exidx", True), "Arm: drop unwind entries that repeat the one before"),
        ("no-merge-exidx-entries", "", ("merge_exidx", False), "Keep them"),
        ("no-warn-mismatch", "", ("warn_mismatch", False), "Arm: link objects whose build attributes conflict"),
        ("no-enum-size-warning", "", ("warn_enum_size", False), "Arm: do not warn if their enums differ in size"),
        ("no-wchar-size-warning", "", ("warn_wchar_size", False), "Arm: do not warn if their wchar_t differs in size"),
        ("cmse-implib", "", ("cmse_implib", True), "Arm: import libraries list TrustZone's secure gateways"),
        ("out-implib", "FILE", ("out_implib", bytes), "Arm: write one, for non-secure programs to link with"),
        ("in-implib", "FILE", ("in_implib", bytes), "Arm: keep the gateways where an earlier one says they are"),
        ("target1-rel", "", ("target1_relative", True), "Arm: R_ARM_TARGET1 is relative"),
        ("target1-abs", "", ("target1_relative", False), "Arm: R_ARM_TARGET1 is absolute"),
        ("target2", "KIND", ("target2", ("rel", "abs", "got-rel")), "Arm: R_ARM_TARGET2 is rel, abs or got-rel"),
        ("cluster-calls", "", ("cluster_calls", True), "RISC-V: put functions beside their callers, so that more calls are short"),
        ("relax-gp", "", ("relax_gp", True), "RISC-V: reach data from gp where __global_pointer$ is near"),
        ("no-relax-gp", "", ("relax_gp", False), "RISC-V: leave gp alone"),
    ],
    "Reports": [
        ("Map", "FILE", ("map", bytes), "Write a map in GNU ld's layout"),
        ("M print-map", "", lambda options, _: setattr(options, "map", b"-"), "Print it"),
        ("cref", "", ("cross_references", True), "Add the files that define and use each symbol"),
        ("print-memory-usage", "", ("print_memory_usage", True), "Print how full each region is"),
        ("report", "FILE", _report, "Write the sizes as .json or .html, even if they do not fit"),
        ("why-live", "GLOB", ("why_live", list), "Print the references that keep these symbols"),
        ("why-extract", "FILE", ("why_extract", bytes), "Write why each archive member was taken; - prints it"),
        ("y trace-symbol", "SYMBOL", ("traced_symbols", list), "Print the files that define and use SYMBOL"),
    ],
    "Link-time optimisation": [
        ("plugin", "FILE", _plugin, "Load a compiler's plugin, if an input holds bytecode"),
        ("plugin-opt", "OPTION", _plugin_option, "Give OPTION to the last plugin, or else to LLVM's"),
        ("fat-lto-objects", "", ("fat_lto", True), "LLVM: use the bitcode of objects that have machine code too, even with no -plugin"),
        ("no-fat-lto-objects", "", ("fat_lto", False), "LLVM: use their machine code, even with -plugin"),
        ("mllvm", "OPTION", _llvm(b""), "Give OPTION to LLVM"),
        *((f"lto-O{level}", "", _llvm(b"O%d" % level), f"LLVM: optimise at level {level}") for level in range(4)),
        ("lto-partitions", "N", _llvm(b"lto-partitions="), "LLVM: generate code in N parts"),
        ("thinlto-jobs", "N", _llvm(b"jobs="), "LLVM: run N ThinLTO back ends at once"),
        ("thinlto-cache-dir", "DIR", _llvm(b"cache-dir="), "LLVM: keep ThinLTO's results in DIR"),
        ("thinlto-cache-policy", "POLICY", _llvm(b"cache-policy="), "LLVM: when to prune them"),
        ("thinlto-index-only", "[FILE]", _llvm_final(b"thinlto-index-only"), "LLVM: write each module's index, list the modules in FILE, and stop"),
        ("thinlto-emit-imports-files", "", _llvm(b"thinlto-emit-imports-files"), "LLVM: also list the modules that each one imports from"),
        ("thinlto-prefix-replace", "OLD;NEW", _llvm(b"thinlto-prefix-replace="), "LLVM: write those files under another folder"),
        ("thinlto-object-suffix-replace", "OLD;NEW", _llvm(b"thinlto-object-suffix-replace="), "LLVM: name the modules with another suffix in them"),
        ("lto-obj-path", "FILE", _llvm(b"obj-path="), "LLVM: keep the object that full LTO makes"),
        ("lto-emit-llvm", "", _llvm_final(b"emit-llvm"), "LLVM: write the joined bitcode, and stop"),
        ("lto-emit-asm", "", _llvm_final(b"emit-asm"), "LLVM: write assembly, and stop"),
        ("save-temps", "", _llvm(b"save-temps"), "LLVM: keep intermediate files beside the output"),
    ],
    "Messages": [
        ("help", "", ("help", True), "Print this help"),
        ("version", "", ("version", True), "Print the version and stop"),
        ("v", "", ("banner", True), "Print the version and go on"),
        ("V", "", ("question", "emulations"), "Print the version and the values of -m, and go on"),
        ("print-output-format", "", ("question", "output-format"), "Print the name of the target's ELF format"),
        ("print-sysroot", "", ("question", "sysroot"), "Print the sysroot"),
        ("verbose", "", ("verbose", True), "Print the default script and the files opened"),
        ("t trace", "", ("trace", True), "Print each input as it is loaded"),
        ("print-gc-sections", "", ("print_gc_sections", True), "List the sections dropped"),
        ("no-print-gc-sections", "", ("print_gc_sections", False), "Do not"),
        ("print-icf-sections", "", ("print_icf_sections", True), "List the sections folded"),
        ("no-print-icf-sections", "", ("print_icf_sections", False), "Do not"),
        ("print-shrink", "", ("print_shrink", True), "List what each technique of --shrink saved, and what stopped it"),
        ("time-passes stats", "", ("time_passes", True), "Print the time that each pass took, the total, and how much of that was in parallel tasks"),
        ("fatal-warnings", "", ("fatal_warnings", True), "Treat warnings as errors"),
        ("no-fatal-warnings", "", ("fatal_warnings", False), "Do not"),
        ("warn-execstack", "", ("warn_stack", "any"), "Warn if the stack is executable"),
        ("warn-execstack-objects", "", ("warn_stack", "objects"), "The same, unless -z execstack asked for it"),
        ("no-warn-execstack", "", ("warn_stack", "none"), "Do not"),
        ("error-execstack", "", ("refuse_stack", True), "Make that an error, by default only if an object asked for it"),
        ("no-error-execstack", "", ("refuse_stack", False), "Do not"),
        ("warn-rwx-segments", "", ("warn_writable_code", True), "Warn of segments that are writable and executable"),
        ("no-warn-rwx-segments", "", ("warn_writable_code", False), "Do not"),
        ("error-rwx-segments", "", ("refuse_writable_code", True), "Refuse them, unless --no-warn-rwx-segments is given"),
        ("no-error-rwx-segments", "", ("refuse_writable_code", False), "Do not"),
        ("w no-warnings", "", ("no_warnings", True), "Print no warnings"),
        ("color-diagnostics", "[WHEN]", _color, "Colour messages: auto, always or never"),
        ("no-color-diagnostics", "", ("color", "never"), "Do not"),
        ("demangle", "[STYLE]", ("demangle", True), "Show symbols as their source spells them"),
        ("no-demangle", "", ("demangle", False), "Show symbols as they are stored"),
        ("error-limit", "N", ("error_limit", int), "Show at most N errors of a kind, or all for 0"),
    ],
    "Threads": [
        ("threads", "[N]", _threads, "Use N threads instead of one for each processor"),
        ("thread-count", "N", _threads, "The same"),
        ("no-threads", "", ("threads", 1), "Use one thread"),
    ],
    "Accepted with no effect": [
        ("flavor", "gnu", _only(b"gnu", b"ld"), "GNU ld's is the only command line"),
        ("long-plt", "", IGNORED, "Arm's PLT entries reach any address"),
        ("A architecture", "NAME", IGNORED, "The core follows from the inputs"),
        ("EL", "", IGNORED, "All targets are little-endian"),
        ("lto-CGO0 lto-CGO1 lto-CGO2 lto-CGO3", "", IGNORED, "LLVM's plugin generates code at the level of --lto-O"),
        ("g Qy", "", IGNORED, "GNU ld ignores them too"),
        ("flto flto-partition fuse-ld", "[VALUE]", IGNORED, "The same; they are the compiler's"),
        ("warn-textrel warn-shared-textrel", "", IGNORED, "Only -z notext stops that warning"),
        ("fork no-fork", "", IGNORED, "mold's. No process outlives a link"),
        ("hash-size", "N", IGNORED, "The linker's tables grow as needed"),
        ("no-warn-search-mismatch", "", IGNORED, "There is no such warning"),
        ("enable-non-contiguous-regions-warnings", "", IGNORED, "The map shows where each section went, and one that fits nowhere is an error"),
        ("warn-once", "", IGNORED, "Each undefined symbol is reported once"),
        ("no-keep-memory reduce-memory-overheads no-mmap-output-file", "", IGNORED, "The output is always streamed"),
        ("max-cache-size", "N", IGNORED, "Nothing is cached"),
        ("warn-multiple-gp warn-constructors warn-alternate-em", "", IGNORED, "These concern other processors and formats"),
        ("no-accept-unknown-input-arch strip-discarded", "", IGNORED, "That is always so"),
    ],
}
# fmt: on
