"""A short, seeded share of the comparison with GNU ld."""

from collections import Counter

from linking import linker_folder
from passes.inputs.agreement import campaign
from support import need

COUNT = 30


def test_random_projects_agree_with_gnu_ld():
    need("ld.bfd")
    counts = Counter(word for each in campaign(range(COUNT), linker_folder()) for word in each)
    assert counts["different"] == 0
    assert counts["same output"] > COUNT // 2
    assert counts["refused"] > 0
