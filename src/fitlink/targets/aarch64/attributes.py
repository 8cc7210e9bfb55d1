"""AArch64's build attributes ("Build Attributes for the Arm 64-bit Architecture").

They say what the GNU properties of an object say, and an object may have either or both. A loader
reads only properties, so attributes are translated to those, and are not output themselves.
"""

from fitlink.diagnostics import LinkError, foreign_input, show
from fitlink.model.files import InputFile
from fitlink.targets.attributes import NUMBER, cut_short, read_pairs, subsections

FEATURES = 0xC000_0000  # GNU_PROPERTY_AARCH64_FEATURE_1_AND
FEATURE_COUNT = 32

# The subsections that we know, both of numbers. Any other must be marked as optional.
FEATURE_BITS, SIGNING_SCHEMA = b"aeabi_feature_and_bits", b"aeabi_pauthabi"
OPTIONAL = 1
# The attributes of code that signs no pointers: a platform of 0, and a schema of 0 or 1.
UNSIGNED = ((1, 0), (2, 0), (2, 1))


def merge_features(objects: list[InputFile]) -> int:
    """Add each object's attributes to its properties, and return the features that all have."""
    stated: dict[bytes, int | None] = {}
    common = -1
    for file in objects:
        if file.attributes not in stated:
            stated[file.attributes] = _read_features(file)
        bits, noted = stated[file.attributes], file.features.get(FEATURES)
        if bits is not None and bits != noted:
            if noted is not None:
                problem = f"give it the features {bits:#x}, but its property note {noted:#x}"
                raise _refusal(file, problem)
            file.features = {**file.features, FEATURES: bits}
        common &= bits or noted or 0
    return common


def _read_features(file: InputFile) -> int | None:
    """Tag N is bit N of the property, so that a linker can merge features that it does not know."""
    bits = None
    for name, contents in subsections(file):
        if len(contents) < 2:
            raise cut_short(file)
        if name in (FEATURE_BITS, SIGNING_SCHEMA) and contents[1] == NUMBER:
            values = dict(read_pairs(file, contents[2:], lambda _: NUMBER))
            if name == FEATURE_BITS:
                bits = sum(1 << tag for tag in range(FEATURE_COUNT) if values.get(tag) == 1)
            elif any(pair not in UNSIGNED for pair in values.items()):
                raise _refusal(file, "ask for the PAuth ABI, which is not supported")
        elif contents[0] != OPTIONAL:
            raise _refusal(file, f"require {show(name)}, which fitlink does not know")
    return bits


def _refusal(file: InputFile, problem: str) -> LinkError:
    return foreign_input(file, f"its build attributes {problem}")
