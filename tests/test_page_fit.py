"""`fit`'s page and its table in the terminal agree with their own answer."""

import re

import pytest
from browser import browser, data_of, fields, opened  # noqa: F401

expect = pytest.importorskip("playwright.sync_api").expect

PLAIN = """
    import sys, time
    kept = b"x" * (int(sys.argv[1]) << 20)
    time.sleep(0.1)
    """
# Above 20 it takes 98.5% of 400 MiB, which no line through the small sizes foresees.
CLIFF = """
    import re, sys, time
    size = int(sys.argv[1])
    TENSORS
    has = int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
    kept = b"x" * (size << 20 if size <= 20 else (394 << 20) - has)
    time.sleep(0.2)
    """


def fit(work, source, *options):
    result = work.memwhy("fit", *options, "--html", "page.html", work.write(source), "{}", timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout, data_of(work.folder / "page.html")["fit"]["answer"]


def rows_of(page, text):
    """The page's table, which must be the terminal's."""
    rows = page.locator("tbody tr").evaluate_all("all => all.map(row => [...row.cells].map(it => it.innerText))")
    rows = [(int(row[0].replace(",", "")), *row[3:]) for row in rows]
    printed = re.findall(r"^ +(\d+) .* (run|predicted) +(.*)$", text, re.MULTILINE)
    assert rows == [(int(size), *rest) for size, *rest in printed]
    return rows


@pytest.mark.parametrize(
    ("tensors", "checked"),
    [
        ("", "its total was off by"),
        pytest.param("import torch; batch = torch.ones(size, 1 << 14)", "its peak of tensors", marks=pytest.mark.slow),
    ],
)
def test_where_real_runs_found_the_answer_they_alone_are_drawn(work, browser, tensors, checked):
    text, answer = fit(work, CLIFF.replace("TENSORS", tensors), "--limit=400MiB", "--step=2", "--max=64")
    assert answer["largest"] == 20
    with opened(browser, work.folder / "page.html", viewport={"width": 390, "height": 800}) as page:
        expect(page.locator("#verdict")).to_contain_text("real runs found the answer")
        expect(page.locator("#curve")).not_to_contain_text("predicted")
        rows = rows_of(page, text)
        assert all(outcome == ("fits" if size <= 20 else "too near the limit") for size, _, outcome in rows), rows
        notes = fields(page.locator("#curve"))
        assert checked in notes["checked"]
        assert "388 MiB" in notes["margin"]
        assert all(notes[name] in " ".join(text.split()) for name in ("checked", "margin"))

        margin = page.locator(".overlay .margin").bounding_box()
        dots = [dot.bounding_box() for dot in page.locator(".overlay .dot.problem").all()]
        assert dots
        assert all(margin["y"] <= dot["y"] + dot["height"] / 2 <= margin["y"] + margin["height"] for dot in dots)
        hidden = "it => [it.scrollWidth - it.clientWidth, it.scrollHeight - it.clientHeight]"
        assert page.locator("div:has(> table)").evaluate(hidden) == [0, 0]
        expect(page.locator("div:has(> table)")).to_have_css("max-height", "none")


def test_an_answer_that_the_maximum_stopped_is_a_least_size(work, browser):
    text, _ = fit(work, PLAIN, "--limit=1GiB", "--max=16")
    assert text.strip().startswith("At least 16 fits in")
    with opened(browser, work.folder / "page.html") as page:
        expect(page.locator("h1")).to_contain_text("At least 16 fits in")
        expect(page.locator(".flag")).to_have_text("at least 16")
        expect(page.locator("main")).not_to_contain_text("largest")
        assert all(outcome == ("fits" if size <= 16 else "may fit") for size, _, outcome in rows_of(page, text))


def test_a_size_within_the_margin_is_not_said_to_need_more_than_the_limit(work, browser):
    text, _ = fit(work, PLAIN, "--limit=400MiB", "--at=382")
    with opened(browser, work.folder / "page.html") as page:
        expect(page.locator("h1")).to_contain_text("which leaves too little of 400 MiB")
        assert rows_of(page, text)[-1] == (382, "predicted", "too near the limit")
        assert "must leave 5%" in fields(page.locator("#curve"))["margin"]
        expect(page.locator(".overlay .margin")).to_have_count(2)
