"""Makes a container. The targets' names say which kind."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from fitlink.containers import cuda, hip
from fitlink.containers.paths import view_of
from fitlink.diagnostics import error
from fitlink.files import Outputs

if TYPE_CHECKING:
    from fitlink.containers.paths import Source
    from fitlink.files import Buffer

DRIVER_ALIGNMENT = 4096
LARGEST_ALIGNMENT = 1 << 24


def create(
    entries: Mapping[str, Source] | Iterable[tuple[str, Source]],
    output: str | os.PathLike[str] | None = None,
    *,
    compress: bool = False,
    alignment: int | None = None,
    host: bool = True,
) -> bytes | None:
    """Bundle code, given as paths or bytes by target. Without an `output`, return the container.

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
    return hip.write_plain(distinct(code), alignment)


def distinct(code: list[tuple[str, Buffer]]) -> list[tuple[str, Buffer]]:
    [(target, count)] = Counter(target for target, _ in code).most_common(1)
    if count > 1:
        raise error("bad-target", f"{target} is given {count} times", target=target)
    return code
