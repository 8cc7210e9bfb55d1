"""What a link was asked to do. `fitlink.model.options.table` says how each field is set."""

from __future__ import annotations

from fitlink.native.host import cpu_count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fitlink.files import Buffer
    from fitlink.model.options.finishing import Checksum


class Mode:
    """The options that apply to the inputs after them, and that --push-state saves."""

    as_needed = False
    whole_archive = False
    static = False
    binary = False
    copy_needed = False

    def changed(self, **fields: object) -> Mode:
        mode = Mode()
        vars(mode).update(vars(self), **fields)
        return mode


class Input:
    """One positional item of the command line, or of a script's INPUT or GROUP.

    The kinds are "file", "library", "script", "defsym", "symbols", "begin" and "end" (of a group),
    "start-lib" and "end-lib". A file that a script names is "named", and is looked for in the
    search path too. `data` holds the bytes of an input that was given from Python.
    """

    def __init__(self, kind: str, name: bytes, mode: Mode, data: Buffer | None = None) -> None:
        self.kind = kind
        self.name = name
        self.mode = mode
        self.data = data


class Options:
    # The output
    output: bytes | None = None
    default_output: bytes | None = None  # If neither an option nor a script names one.
    emulation: bytes | None = None
    format = ""  # "binary", "ihex", "srec", "uf2", or an ELF name that loading makes "elf".
    extra_outputs: tuple[tuple[str, bytes], ...] = ()  # Formats and paths.
    checksums: tuple[Checksum, ...] = ()
    gap_fill: int | None = None
    has_plan_finishing = False  # The plan's checksums and fill are among those above.
    uf2_family: int | None = None
    shared = False
    pie = False
    relocatable = False
    define_commons = False  # These two matter only to a relocatable output.
    dissolve_groups = False
    emit_relocations = False
    debug_compression = ""  # "zlib" or "zstd"
    gdb_index = False
    debug_names = False
    entry: bytes | None = None
    soname: bytes | None = None
    interpreter: bytes | None = None
    no_interpreter = False
    init = b"_init"
    fini = b"_fini"
    build_id: bytes | None = None
    package_metadata = b""
    hash_style = "both"
    new_dtags = True
    eh_frame_hdr = False
    plt_unwind = True
    strip = ""  # "debug" or "all"
    discard = ""  # "locals", "all" or "none"
    retained_list: bytes | None = None
    section_headers = True
    for_freebsd = False  # Its kernel runs only a file whose header says so.
    read_only_dynamic = False
    apply_dynamic_relocations = True
    ends_in_plugin = False  # LLVM's plugin writes all that is wanted, such as ThinLTO's indexes.

    # Finding inputs
    own_objects: tuple[Input, ...] = ()  # Routines that --shrink adds, after any LTO.
    default_script: bytes | None = None
    sysroot = b""
    standard_paths = True
    dependent_libraries = True
    fat_lto: bool | None = None  # None uses a fat object's bitcode if a plugin is named.
    chroot = b""
    chroot_folder = b"/"
    dependency_file: bytes | None = None
    reproduce: bytes | None = None
    map_inputs = False  # Whatever their size. That risks SIGBUS, which only a command catches.

    # Symbols
    offered: tuple[bytes, ...] = ()  # Loaded from archives as with -u, but no roots.
    export_dynamic = False
    symbolic = ""  # "all", "functions", "non-weak" or "non-weak-functions"
    allow_multiple_definitions = False
    allow_undefined: bool | None = None
    allow_library_undefined: bool | None = None
    warn_unresolved = False
    undefined_version = True
    default_version = False
    dynamic_undefined_weak = True
    copy_relocations = True
    ifunc_plt = True
    text_relocations: bool | None = None  # None allows them with a warning.
    warn_common = False
    sort_common = ""
    warn_backward = False
    dynamic_data = False
    start_stop_visibility = "protected"

    # Sections and segments
    gc_sections = False
    gc_keep_exported = False
    icf = "none"  # "safe" or "all"
    data_addresses_matter = True
    function_addresses_matter = True
    shrink: tuple[str, ...] = ()  # The techniques.
    shrink_choices: Any = None  # What trial links have decided: a `shrink.choices.Choices`.
    start_stop_gc = False
    sort_section = ""
    cluster_calls = False
    symbol_order: bytes | None = None
    call_graph: bytes | None = None
    sorts_by_profile = False
    warn_symbol_order = True
    keeps_text_prefixes = False
    orphan_handling = "place"
    unique_orphans = False
    execute_only = False
    relax = True
    relax_gp = True
    optimize = 0
    relro: bool | None = None
    pack_relative = False
    bind_now = False
    separate_code: bool | None = None
    executable_stack: bool | None = None
    warn_stack = ""  # If it is executable: "any", "objects" or "none".
    refuse_stack = False
    warn_writable_code: bool | None = None
    refuse_writable_code = False
    stack_size = 0
    max_page_size = 0
    common_page_size = 0
    bare_metal = False  # The program is flashed, so every byte counts and no header is loaded.
    paged = True
    writable_text = False
    check_sections = True
    spill = False
    stack_check = True
    plan: Any = None  # A path's bytes, or whatever else `load_plan` takes.
    core: bytes | None = None
    far_script: bytes | None = None
    target1_relative = False
    target2: str | None = None
    use_blx = False
    fix_arm1176 = True
    fix_cortex_a8: bool | None = None
    fix_v4bx = False
    pic_veneer = False
    merge_exidx = True
    warn_mismatch = True
    warn_enum_size = True
    warn_wchar_size = True
    cmse_implib = False
    in_implib: bytes | None = None
    out_implib: bytes | None = None
    fix_843419 = False
    fix_835769 = False
    bti_report = ""
    cet_report = "none"

    # Reports. A path of "-" is the standard output.
    map: bytes | None = None
    why_extract: bytes | None = None
    cross_references = False
    print_memory_usage = False

    # Running
    threads = 0
    keeps_image = False  # In memory, though it goes to a file too.
    mapped_inputs: tuple[bytes, ...] = ()  # Files that nobody cuts short, and so are safe to map.
    fatal_warnings = False
    no_warnings = False
    forces_output = False
    color = "never"  # "auto" or "always"
    demangle = True
    error_limit = 20
    help = False
    version = False
    banner = False
    verbose = False
    question = ""  # "output-format" or "sysroot"
    trace = False
    print_gc_sections = False
    print_icf_sections = False
    print_shrink = False
    time_passes = False

    def __init__(self) -> None:
        self.arguments: list[bytes] = []  # With response files expanded.
        self.response_files: list[bytes] = []
        self.inputs: list[Input] = []
        self.mode = Mode()
        self.saved_modes: list[Mode] = []
        self.search_paths: list[bytes] = []
        self.run_paths: list[bytes] = []
        self.link_paths: list[bytes] = []  # Of -rpath-link.
        self.auxiliaries: list[bytes] = []
        self.filters: list[bytes] = []
        self.auditors: list[bytes] = []
        self.dependency_auditors: list[bytes] = []
        self.undefined: list[bytes] = []
        self.undefined_globs: list[bytes] = []
        self.backward_exclusions: list[bytes] = []
        self.unique_sections: list[bytes] = []
        self.shuffles: list[tuple[bytes, int]] = []  # A pattern and a seed.
        self.required: list[bytes] = []
        self.unique: list[bytes] = []
        self.shrink_exclusions: list[bytes] = []
        self.kept_gpus: list[bytes] = []
        self.wrapped: list[bytes] = []
        self.version_scripts: list[bytes] = []
        self.dynamic_lists: list[bytes] = []
        self.dynamic_globs: list[bytes] = []  # As if a dynamic list held them.
        self.exported: list[bytes] = []
        self.export_lists: list[bytes] = []
        self.excluded_libraries: list[bytes] = []
        self.section_starts: dict[bytes, int] = {}
        self.segment_starts: dict[bytes, int] = {}
        self.keywords: set[str] = set()  # The -z keywords that only set a bit in the output.
        self.plugins: dict[bytes, list[bytes]] = {}  # Each with its options.
        self.llvm_options: list[bytes] = []  # For LLVM's plugin, named or not.
        self.tombstones: list[tuple[bytes, int]] = []  # By a pattern for the section's name.
        self.kernels: list[bytes] = []
        self.reports: list[bytes] = []
        self.traced_symbols: list[bytes] = []
        self.why_live: list[bytes] = []

    def replace(self, **fields: object) -> Options:
        options = Options.__new__(Options)
        vars(options).update(vars(self), **fields)
        return options

    def add_checksum(self, checksum: Checksum) -> None:
        """Its symbols count as used, so they are loaded, provided and kept."""
        self.checksums += (checksum,)
        self.undefined += checksum.symbols()
        self.unique.append(checksum.place.symbol)

    def most_threads(self) -> int:
        return self.threads or cpu_count()

    @property
    def wants_reports(self) -> bool:
        listings = self.cross_references or self.print_memory_usage or self.traced_symbols
        return bool(self.map or self.reports or self.why_extract or listings)

    @property
    def orders_sections(self) -> bool:
        return bool(self.symbol_order or self.call_graph or self.sorts_by_profile)

    @property
    def finishes_image(self) -> bool:
        changes_bytes = self.checksums or self.gap_fill is not None
        return bool(changes_bytes or self.extra_outputs or self.format == "uf2")

    @property
    def checks_permissions(self) -> bool:
        stack = self.refuse_stack or self.warn_stack in ("any", "objects")
        code = self.warn_writable_code or self.refuse_writable_code or self.execute_only
        return bool(stack or code)

    @property
    def has_dynamic_list(self) -> bool:
        """Whether a library binds to itself the symbols that no option lists."""
        return bool(self.dynamic_lists or self.dynamic_globs or self.dynamic_data)

    @property
    def own_name(self) -> bytes:
        """What the output calls itself in its list of versions."""
        return self.soname or (self.output or b"a.out").rpartition(b"/")[2]

    @property
    def position_independent(self) -> bool:
        return self.shared or self.pie
