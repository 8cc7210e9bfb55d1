"""Compare each decoder with `llvm-mc` on every 16-bit encoding and on random longer ones.

usage: decoders.py [COUNT [PROFILE...]]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from stack.disassembler import PROFILES, compare, sample


def main(count: str = "1000000", *names: str) -> int:
    failures = 0
    for name in names or PROFILES:
        profile = PROFILES[name]
        result = compare(profile, [*profile.narrow(), *sample(profile, int(count), seed=1)])
        print(f"{name}: {result.agreed} agree, {len(result.wrong)} differ")
        print(f"  known only to LLVM: {result.unknown.total()}", result.unknown.most_common(20))
        print(f"  more registers forgotten: {result.wider.total()}", result.wider.most_common(20))
        print(f"  undefined for LLVM, and accepted: {result.undefined}")
        examples = {line.split(": ")[1].split()[0]: line for line in result.wrong}
        print("".join(f"  {line}\n" for line in examples.values()), end="", flush=True)
        failures += len(result.wrong)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
