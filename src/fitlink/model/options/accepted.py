"""Which options each kind of link accepts, by the fields of `Options` that they set.

A kind honours some and ignores others for a stated reason. It refuses the rest, so a new option is
refused until someone decides what it means there.
"""

from fitlink.diagnostics import error, show
from fitlink.model.options import Options
from fitlink.model.options.arguments import each_option

READING_INPUTS = """
    arguments response_files inputs mode saved_modes search_paths standard_paths sysroot chroot
    chroot_folder map_inputs mapped_inputs dependency_file reproduce trace warn_backward
    backward_exclusions
"""
RUNNING = """
    output default_output threads fatal_warnings no_warnings demangle error_limit banner verbose
    color question time_passes keeps_image
"""


class Accepted:
    """`ignored` maps each reason to the fields that it covers."""

    def __init__(self, subject: str, honoured: str, ignored: dict[str, str]) -> None:
        self.subject = subject
        self.names = " ".join([honoured, *ignored.values()])
        self.fields: set[str] = set()  # Those names, once a link is of this kind.

    def check(self, options: Options) -> None:
        accepted = self.fields = self.fields or set(self.names.split())
        for field, value in vars(options).items():
            if field not in accepted and value != getattr(_DEFAULTS, field):
                message = f"{self.subject} cannot be combined with {_spelling(field, options)}"
                raise error("bad-option", message)


_DEFAULTS = Options()
_ALL = {*vars(Options), *vars(_DEFAULTS)}
ELF = Accepted("a link of ELF inputs", " ".join(_ALL - {"kernels"}), {})

RELOCATABLE = Accepted(
    "-r",
    f"""{READING_INPUTS} {RUNNING}
    relocatable emulation format default_script define_commons dissolve_groups debug_compression
    build_id package_metadata strip discard retained_list entry undefined required
    wrapped excluded_libraries allow_multiple_definitions warn_common sort_common gc_sections
    gc_keep_exported start_stop_gc print_gc_sections sort_section orphan_handling section_starts
    check_sections executable_stack warn_stack refuse_stack
    keywords cet_report bti_report warn_mismatch warn_enum_size warn_wchar_size
    undefined_globs unique_sections unique_orphans forces_output ends_in_plugin
    dependent_libraries fat_lto
    kept_gpus plugins llvm_options map why_extract cross_references traced_symbols
    """,
    {
        "an object keeps all its relocations, unapplied": """
            emit_relocations relax relax_gp target1_relative target2 pic_veneer fix_843419
            fix_835769 fix_cortex_a8 fix_arm1176 fix_v4bx use_blx
            cmse_implib tombstones text_relocations copy_relocations ifunc_plt pack_relative""",
        "an object has no dynamic tables": """
            soname interpreter no_interpreter init fini run_paths new_dtags hash_style bind_now
            export_dynamic exported export_lists dynamic_lists version_scripts undefined_version
            default_version link_paths plt_unwind symbolic dynamic_undefined_weak auditors
            dependency_auditors dynamic_data dynamic_globs read_only_dynamic
            apply_dynamic_relocations""",
        "an object has no segments": """
            relro separate_code paged writable_text max_page_size common_page_size stack_size
            eh_frame_hdr warn_writable_code refuse_writable_code execute_only
            stack_check""",
        "undefined symbols are left for the final link": """
            allow_undefined allow_library_undefined warn_unresolved start_stop_visibility""",
        "nothing is merged or folded": """
            optimize merge_exidx unique data_addresses_matter function_addresses_matter
            keeps_text_prefixes warn_symbol_order
            print_icf_sections shrink_exclusions print_shrink""",
    },
)

VISA = Accepted(
    "a vISA link",
    f"{READING_INPUTS} {RUNNING} kernels why_live",
    {"what no kernel uses is always dropped": "gc_sections"},
)


def _spelling(field: str, options: Options) -> str:
    """The word that set a field. Only a refusal needs it, so the arguments are read again."""
    for words, alone in each_option(options.arguments):
        if getattr(alone, field) != getattr(_DEFAULTS, field):
            return show(b" ".join(words))
    return f"the setting {field}"  # A script's command or a keyword of the API made it.
