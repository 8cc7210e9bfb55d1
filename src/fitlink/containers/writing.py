"""Makes a container. The targets' names say which kind."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from fitlink.containers import cuda, device_code, hip
from fitlink.containers.entry import wrong_code
from fitlink.containers.paths import view_of
from fitlink.diagnostics import error
from fitlink.elf import amdgpu
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC as ELF_MAGIC
from fitlink.files import Outputs
from fitlink.parameters import Source, checked

if TYPE_CHECKING:
    from typing import overload

    from fitlink.files import Buffer

DRIVER_ALIGNMENT = 4096
LARGEST_ALIGNMENT = 1 << 24


if TYPE_CHECKING:

    @overload
    def create(
        entries: Mapping[str, Source] | Iterable[tuple[str, Source]],
        output: None = None,
        *,
        compress: bool = False,
        alignment: int | None = None,
        host: bool = True,
    ) -> bytes: ...
    @overload
    def create(
        entries: Mapping[str, Source] | Iterable[tuple[str, Source]],
        output: str | os.PathLike[str],
        *,
        compress: bool = False,
        alignment: int | None = None,
        host: bool = True,
    ) -> None: ...


@checked
def create(
    entries: Mapping[str, Source] | Iterable[tuple[str, Source]],
    output: str | os.PathLike[str] | None = None,
    *,
    compress: bool = False,
    alignment: int | None = None,
    host: bool = True,
) -> bytes | None:
    """Bundle code, given as paths or bytes by target. Without an `output`, return the container.

        containers.create({"gfx942": "kernel.co"}, "kernel.hipfb")

    As in clang's driver, a HIP bundle aligns its payloads to 4096 and begins with an empty host
    entry, unless one is given or `host` is false.
    """
    pairs = list(entries.items() if isinstance(entries, Mapping) else entries)
    code: list[tuple[str, Buffer]] = [
        (target if cuda.TARGET.fullmatch(target) else hip.full_id(target), view_of(source)[0])
        for target, source in pairs
    ]
    kinds = {bool(cuda.TARGET.fullmatch(target)) for target, _ in code}
    if len(kinds) != 1:
        problem = "cannot hold both CUDA and HIP targets" if code else "needs at least one entry"
        raise error("bad-target", f"a container {problem}")
    if kinds == {False}:
        pieces = hip_bundle(code, DRIVER_ALIGNMENT if alignment is None else alignment, host)
        pieces = hip.write_compressed(pieces) if compress else pieces
    elif alignment is None:
        pieces = cuda.write(distinct(code), compress)
    else:
        raise error("bad-alignment", "the alignment of a CUDA fatbin's entries cannot be chosen")
    if output is None:
        return b"".join(pieces)
    outputs = Outputs.made_from(source for _, source in pairs)
    outputs.write(output, lambda file: file.writelines(pieces))
    return None


def hip_bundle(code: list[tuple[str, Buffer]], alignment: int, host: bool) -> list[Buffer]:
    if not 0 < alignment <= LARGEST_ALIGNMENT or alignment & (alignment - 1):
        message = f"alignment {alignment} is not a power of two up to {LARGEST_ALIGNMENT}"
        raise error("bad-alignment", message)
    if host and not any(target.startswith("host-") for target, _ in code):
        code.insert(0, (hip.HOST_ID, b""))
    check_targets_differ(target for target, _ in distinct(code))
    for target, payload in code:
        check_code_object(hip.architecture_of(target), payload)
    return hip.write_plain(code, alignment)


def check_targets_differ(targets: Iterable[str]) -> None:
    """No GPU may suit two entries: if one leaves a feature open, all for its processor must."""
    seen: dict[str, list[str]] = {}
    for target in targets:
        stem, *features = target.split(":")
        others = seen.setdefault(stem.replace("hipv4-", "hip-", 1), [])
        for other in others:
            theirs = other.split(":")[1:]
            is_open = {each[:-1] for each in features} != {each[:-1] for each in theirs}
            if is_open or (features and sorted(features) == sorted(theirs)):
                names = " and ".join(map(hip.architecture_of, (other, target)))
                note = "the entries for one processor must set the same features, in different ways"
                raise error("bad-target", f"{names} conflict", notes=[note], target=target)
        others.append(target)


def check_code_object(target: str, code: Buffer) -> None:
    """Code that leaves a feature open may be bundled for either setting. Bitcode is not checked."""
    if not hip.PROCESSOR.fullmatch(target) or bytes(code[: len(ELF_MAGIC)]) != ELF_MAGIC:
        return
    image = Image(code, f"the code for {target}")
    if device_code.format_of(image) != "hip":
        raise wrong_code(target, "is not an AMD code object")
    built_for = device_code.architecture_of(image)
    (processor, *features), (actual, *needed) = target.split(":"), built_for.split(":")
    known = amdgpu.processors().values()
    is_other = processor != actual and (processor in known or actual in known)
    if is_other or not set(needed) <= set(features):
        raise wrong_code(target, f"was compiled for {built_for}")


def distinct(code: list[tuple[str, Buffer]]) -> list[tuple[str, Buffer]]:
    [(target, count)] = Counter(target for target, _ in code).most_common(1)
    if count > 1:
        raise error("bad-target", f"{target} is given {count} times", target=target)
    return code
