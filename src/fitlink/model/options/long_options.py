"""The long options of other linkers, whether or not fitlink has them.

GNU ld reads `-entry` as an option and `-estart` as `-e start`, and takes the start of a long option
for the whole. Telling these apart needs all of its names: those of version 2.46, for ELF targets.
"""

GNU = b"""
accept-unknown-input-arch add-needed allow-multiple-definition allow-shlib-undefined architecture
as-needed assert audit auxiliary Bdynamic be8 Bgroup Bno-symbolic Bshareable Bstatic Bsymbolic
Bsymbolic-functions build-id call_shared check-sections check-uleb128 cmse-implib
compress-debug-sections copy-dt-needed-entries cref ctf-share-types ctf-variables dc
default-imported-symver default-script default-symver defsym demangle depaudit dependency-file
disable-linker-version disable-multiple-abs-defs disable-new-dtags discard-all discard-locals
discard-none discard-sframe dll-verbose dn dp dT dy dynamic-linker dynamic-list dynamic-list-cpp-new
dynamic-list-cpp-typeinfo dynamic-list-data EB eh-frame-hdr EL embedded-relocs emit-relocs
enable-linker-version enable-new-dtags enable-non-contiguous-regions
enable-non-contiguous-regions-warnings end-group entry error-execstack error-handling-script
error-rwx-segments error-unresolved-symbols exclude-libs export-dynamic fatal-warnings filter fini
fix-arm1176 fix-cortex-a53-835769 fix-cortex-a53-843419 fix-cortex-a8 fix-stm32l4xx-629360 fix-v4bx
fix-v4bx-interworking flto flto-partition force-exe-suffix force-group-allocation format fuse-ld
gc-keep-exported gc-sections gnu-tls-tag gnu2-tls-tag gpsize hash-size hash-style help
ignore-unresolved-symbol image-base in-implib init just-symbols ld-generated-unwind-info library
library-path long-plt Map map-whole-files max-cache-size mri-script nmagic
no-accept-unknown-input-arch no-add-needed no-allow-shlib-undefined no-apply-dynamic-relocs
no-as-needed no-check-sections no-check-uleb128 no-copy-dt-needed-entries no-ctf-variables
no-define-common no-demangle no-dynamic-linker no-eh-frame-hdr no-enum-size-warning
no-error-execstack no-error-rwx-segments no-export-dynamic no-fatal-warnings no-fix-arm1176
no-fix-cortex-a8 no-gc-sections no-gnu-tls-tag no-gnu2-tls-tag no-keep-memory
no-ld-generated-unwind-info no-map-whole-files no-merge-exidx-entries no-pie no-pipeline-knowledge
no-print-gc-sections no-print-map-discarded no-print-map-locals no-relax no-relax-gp no-rosegment
no-stats no-strip-discarded no-undefined no-undefined-version no-warn-execstack no-warn-mismatch
no-warn-rwx-segments no-warn-search-mismatch no-warnings no-wchar-size-warning no-whole-archive
noinhibit-exec non_shared nostdlib orphan-handling out-implib package-metadata pic-executable
pic-veneer pie plugin plugin-opt plugin-save-temps pop-state print-gc-sections print-map
print-map-discarded print-map-locals print-memory-usage print-output-format print-sysroot push-state
qmagic Qy reduce-memory-overheads relax relax-gp relocatable remap-inputs remap-inputs-file
require-defined retain-symbols-file rosegment rpath rpath-link script section-ordering-file
section-start shared soname sort-common sort-section spare-dynamic-tags split-by-file split-by-reloc
start-group static stats strip-all strip-debug strip-discarded stub-group-size sysroot target-help
target1-abs target1-rel target2 task-link Tbss Tdata thumb-entry Tldata-segment trace trace-symbol
traditional-format Trodata-segment Ttext Ttext-segment undefined unique unresolved-symbols Ur
use-blx verbose version version-exports-section version-script vfp11-denorm-fix warn-alternate-em
warn-common warn-constructors warn-execstack warn-execstack-objects warn-multiple-gp warn-once
warn-rwx-segments warn-section-align warn-shared-textrel warn-textrel warn-unresolved-symbols
whole-archive wrap
"""
# GNU ld looks at these only after two dashes, and only if none of the above matches.
GNU_TWO_DASHES = b"""
export-dynamic-symbol export-dynamic-symbol-list no-omagic oformat omagic output undefined-version
"""
# Those of lld, gold and mold that would pass for a short option with an argument.
OTHERS = b"""
bp-compression-sort bp-startup-sort branch-to-branch fortran-common
hash-bucket-empty-fraction mmap-output-file use-android-relr-tags
"""


def completions(start: bytes, names: bytes) -> list[bytes]:
    """The names that begin with `start`, or only the one that it spells in full."""
    if start not in names:  # Most words end here, and the split would slow a small link.
        return []
    found = [name for name in names.split() if name.startswith(start)]
    return [start] if start in found else found
