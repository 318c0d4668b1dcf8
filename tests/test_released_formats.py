"""Recordings made by earlier releases open, whole, for ever. Never make these files again."""

import re
from collections import Counter

import pytest
from support import TESTS, assert_explained, ledger, problems

KINDS = ["Sweep", "Tick", "Look", "Site", "Peak", "Milestone", "OutsideLook", "FailedAllocation"]
FORMAT_1 = {
    "cuda_out_of_memory": ([72, 40, 7, 24, 17, 9, 7, 1], "validate().losses[*]"),
    "killed": ([80, 60, 7, 7, 24, 0, 8, 0], "evaluate().outputs[*]"),
    "one_rank_leaks": ([135, 281, 9, 61, 22, 0, 11, 0], "samples[*]"),
}


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1(work, name):
    (counts, holder), file = FORMAT_1[name], TESTS / f"recordings/format-1/{name}.memwhy"
    records = Counter(re.findall(r"\b(\w+) \{", work.memwhy("dump", file).stdout))
    assert [records[kind] for kind in KINDS] == counts
    report = work.report(file)
    assert ([finding["holder"] for finding in problems(report)], report["inconclusive"]) == ([holder], False)
    assert_explained(ledger(report))
    for command in (
        ["why"],
        ["diff", file],
        ["report", "--html", "page.html"],
        ["export", "--format=perfetto", "-o", "t"],
    ):
        assert work.memwhy(*command, file).returncode == 0, command
