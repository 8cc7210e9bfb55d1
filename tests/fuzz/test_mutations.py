"""A short, seeded share of the fuzzing."""

import pytest
from fuzz.fuzzing import KINDS, campaign

COUNT = 1000


@pytest.mark.parametrize("kind", KINDS)
def test_mutated_inputs_give_an_output_or_a_clear_error(kind):
    outputs, findings = campaign(kind, range(COUNT))
    assert findings == []
    assert COUNT // 4 <= outputs < COUNT
