"""Finding one's way about a page: search, links, keys, and a narrow screen."""

import re

import pytest
from browser import OUT_OF_MEMORY, PHONE, RANKS, RECORDINGS, TOO_LARGE, browser, double_click_on, opened, show  # noqa: F401
from support import TESTS

expect = pytest.importorskip("playwright.sync_api").expect
DRAWN = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"

DARK, LIGHT = "rgb(16, 19, 24)", "rgb(245, 246, 248)"


def go_to_result(page, text, where):
    page.get_by_label("Search").fill(text)
    page.locator(f"[role=option]:has(.where:text-is('{where}'))").first.click()


def test_search_theme_and_devices_by_keyboard_alone(browser, show):
    page = show("report", RECORDINGS / "healthy_training.memwhy", color_scheme="dark")
    expect(page.locator("h1")).to_contain_text("No memory problem found")
    page.keyboard.press("/")
    page.keyboard.type("EXP_AVG_SQ")
    expect(page.locator("#holders .cell.match")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.locator("#holders .details .holder")).to_contain_text("['exp_avg_sq']")
    expect(page.locator("#holders .cell.match")).to_be_focused()

    page.keyboard.press("/")
    page.keyboard.type("numpy")
    page.keyboard.press("Enter")
    expect(page.locator("#environment .fact:visible").first).to_contain_text("numpy")
    page.keyboard.press("/")
    page.keyboard.type("zzzz")
    expect(page.locator(".results")).to_contain_text("Nothing matches")
    page.keyboard.press("Escape")

    # Playwright cannot give Firefox a preference.
    first, second = (DARK, LIGHT) if browser.browser_type.name == "chromium" else (LIGHT, DARK)
    expect(page.locator("body")).to_have_css("background-color", first)
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", second)
    page.keyboard.press("d")
    expect(page.locator(".ledger .title")).to_contain_text("resident")
    page.keyboard.press("1")
    expect(page.locator("h1")).to_be_in_viewport()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_search_finds_a_diffs_findings_and_unfolds_them(show):
    page = show("diff", OUT_OF_MEMORY, RECORDINGS / "gpu/cuda_out_of_memory-fixed.memwhy")
    fix = page.locator(".finding .fix").first
    expect(fix).to_be_hidden()
    go_to_result(page, "retained-graph", "problem")
    expect(fix).to_be_in_viewport()


@pytest.mark.parametrize(("name", "label"), [("cpu/healthy_sliding_window", "normal"), ("cpu/killed", "caveat")])
def test_search_finds_the_verdicts_remarks(show, name, label):
    page = show("report", RECORDINGS / f"{name}.memwhy")
    remark = page.locator(".remark").filter(has_text=label).first
    page.locator("footer.hint").scroll_into_view_if_needed()
    go_to_result(page, remark.locator("> span").last.inner_text()[:40], label)
    expect(remark).to_be_in_viewport()


def test_search_finds_what_also_holds_a_holder(work, show):
    source = """
        import time
        first = {"table": bytearray(b"x") * (32 << 20)}
        second = [[first["table"]]]
        time.sleep(0.1)
        """
    assert work.run(work.write(source)).returncode == 0
    page = show("report", "run.memwhy")
    go_to_result(page, "second[", "holder")
    expect(page.locator("#holders .details .holder")).to_have_text("first['table']")
    expect(page.locator("#holders .details")).to_contain_text("also held bysecond[")


@pytest.mark.parametrize("section", ["#holders", "#peak"])
def test_a_link_opens_at_its_section(show, section):
    page = show("report", OUT_OF_MEMORY, fragment=section)
    expect(page.locator(f"{section} h2")).to_be_in_viewport()
    expect(page.locator("#timeline h2")).not_to_be_in_viewport()


def test_a_link_opens_at_a_diffs_section(show):
    page = show("diff", OUT_OF_MEMORY, RANKS, fragment="#environment")
    expect(page.locator("#environment h2")).to_be_in_viewport()
    expect(page.locator("h1")).not_to_be_in_viewport()


def test_a_reload_and_a_copied_link_keep_the_process_the_device_and_the_place(work, browser, show):
    page = show("report", OUT_OF_MEMORY, RECORDINGS / "gpu/healthy_training.memwhy")
    page.keyboard.press("n")
    expect(page.locator("#holders")).to_contain_text("optimizer")
    page.keyboard.press("d")
    page.keyboard.press("t")
    expect(page.locator(".ledger .title")).to_contain_text("resident")
    page.keyboard.press("3")
    # A browser may still be on its way to the section, and would undo a scroll.
    page.evaluate(DRAWN)
    page.evaluate("scrollBy(0, 123)")
    page.evaluate(DRAWN)

    def state(page):
        return page.get_by_label("Process", exact=True).input_value(), page.locator(".ledger .title").inner_text()

    before, scrolled = state(page), page.evaluate("scrollY")
    page.reload()
    page.wait_for_selector("body.ready")
    assert (state(page), page.evaluate("scrollY")) == (before, pytest.approx(scrolled, abs=1))
    expect(page.locator("body")).to_have_css("background-color", DARK)
    with opened(browser, work.folder / "page.html", page.evaluate("location.hash")) as copy:
        assert state(copy) == before
        expect(copy.locator("#holders h2")).to_be_in_viewport()


def on_show(page):
    """What the reader has chosen, as it is drawn."""
    page.evaluate(DRAWN)
    texts = page.locator(".ledger .title, .notice, .details, .trail, .limit, [aria-pressed=true]").all_inner_texts()
    boxes = page.locator(".column, .cell").evaluate_all("all => all.map(it => [it.className, parseInt(it.style.left)])")
    return texts, boxes, page.get_by_label("Search").input_value()


def assert_comes_back(page, work, browser):
    before, scrolled = on_show(page), page.evaluate("scrollY")
    page.reload()
    page.wait_for_selector("body.ready")
    assert (on_show(page), page.evaluate("scrollY")) == (before, pytest.approx(scrolled, abs=1))
    with opened(browser, work.folder / "page.html", page.evaluate("location.hash")) as copy:
        assert on_show(copy) == before


def test_a_reload_and_a_copied_link_keep_the_zoom_the_column_the_search_and_the_holder(work, browser, show):
    page = show("report", RECORDINGS / "gp_prediction_cache.memwhy")
    title = page.locator(".ledger .title")
    last = title.inner_text()
    page.get_by_role("group", name="The ledger").press("+")
    page.locator(".column").first.dispatch_event("click")
    expect(title).not_to_have_text(last, use_inner_text=True)
    go_to_result(page, "surrogates", "holder")
    assert_comes_back(page, work, browser)


def test_a_reload_and_a_copied_link_keep_the_layers_the_line_and_the_limit(work, browser, show):
    page = show("report", TOO_LARGE)
    page.locator("#timeline").get_by_role("checkbox").click()
    page.locator(".lines button.row").last.click()
    page.get_by_role("button", name="Modules").click()
    double_click_on(page.locator("#peak .cell[title^='Sequential[*]']"))
    page.locator("#peak .cell[title^='Sequential[2]']").click()
    expect(page).to_have_url(re.compile(r"frame=.*-.*layers\.\d"))
    assert_comes_back(page, work, browser)


def test_an_address_that_names_nothing_gives_a_whole_page(show):
    junk = "&".join(
        f"{key}=x"
        for key in ["process", "device", "zoom", "column", "walk", "holder", "frame", "grouping", "line", "sort"]
    )
    page = show("report", RANKS, fragment=f"#holders?{junk}")
    expect(page.locator("#holders .cell[aria-selected=true]")).to_have_count(1)
    expect(page.locator(".column.chosen")).to_have_count(1)


def test_back_undoes_each_jump_and_forward_does_it_again(show):
    page = show("report", RANKS)
    jumps = [
        page.get_by_role("button", name="Show the holder").first,
        page.get_by_role("link", name="Processes"),
        page.locator("#processes tr[aria-current=false] .link", has_text="rank 0").first,
    ]
    seen, focus = [], ["#holders .cell:focus", "#processes:focus", "#timeline:focus"]
    for jump, focused in zip(jumps, focus, strict=True):
        seen.append((on_show(page), page.evaluate("scrollY")))
        # Playwright's own click would scroll first.
        jump.dispatch_event("click")
        expect(page.locator(focused)).to_have_count(1)
    seen.append((on_show(page), page.evaluate("scrollY")))
    assert len({top for _, top in seen}) == len(seen)
    for move, (shown, top) in [*(("back", state) for state in seen[-2::-1]), ("forward", seen[1])]:
        page.evaluate(f"history.{move}()")
        page.wait_for_function("top => Math.abs(scrollY - top) <= 1", arg=top)
        assert on_show(page) == shown


def test_typing_a_search_does_not_scroll(show):
    page = show("report", OUT_OF_MEMORY)
    page.keyboard.press("3")
    page.evaluate(DRAWN)
    top = page.evaluate("scrollY")
    page.keyboard.type("/losses")
    page.evaluate(DRAWN)
    assert page.evaluate("scrollY") == top > 0
    page.keyboard.press("Enter")
    bar = page.locator(".scope").bounding_box()
    assert page.locator("#holders h2").bounding_box()["y"] >= bar["y"] + bar["height"]


def test_an_exact_match_comes_first(show):
    page = show("report", RANKS)
    current = page.locator("#processes tr[aria-current=true]")
    expect(current).to_contain_text("rank 1")
    page.keyboard.type("/rank 0\n")
    expect(current).to_contain_text("rank 0")


@pytest.mark.parametrize("focused", ["#timeline .chart", "#holders .cell[tabindex='0']", ".scope [aria-pressed=true]"])
def test_the_keys_for_devices_and_processes_keep_the_focus(show, focused):
    page = show("report", OUT_OF_MEMORY, RECORDINGS / "gpu/healthy_training.memwhy")
    title = page.locator(".ledger .title")
    page.locator(focused).first.focus()
    for key in "dnp":
        before = title.inner_text()
        page.keyboard.press(key)
        expect(title).not_to_have_text(before, use_inner_text=True)
        expect(page.locator(focused).first).to_be_focused()


def test_no_key_acts_behind_the_help(show):
    page = show("report", OUT_OF_MEMORY)
    before = page.locator(".ledger .title").inner_text()
    page.keyboard.press("?")
    page.keyboard.type("dt4")
    expect(page.get_by_role("dialog")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", LIGHT)
    assert (page.locator(".ledger .title").inner_text(), page.evaluate("scrollY")) == (before, 0)
    page.keyboard.press("Escape")
    page.keyboard.press("d")
    expect(page.locator(".ledger .title")).to_contain_text("resident")


def test_on_a_phone_a_folded_finding_has_its_arrow(show):
    page = show("report", OUT_OF_MEMORY, viewport=PHONE)
    arrow = page.locator(".finding:not([open]) summary").first.evaluate(
        "summary => { const { display, width } = getComputedStyle(summary, '::after'); return [display, width] }"
    )
    assert arrow[0] != "none"
    assert float(arrow[1].removesuffix("px")) > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.parametrize("name", ["leak", "fragmented-oom"])
def test_a_snapshot_on_a_narrow_screen(show, name):
    page = show("report", TESTS / f"snapshots/{name}.pickle.gz", viewport=PHONE)
    expect(page.locator("#timeline")).to_contain_text("A snapshot has no clock")
    expect(page.locator(".ledger .title")).to_contain_text("reserved")
    expect(page.locator("#holders .details")).to_contain_text("blocks from")
    expect(page.locator("main")).not_to_contain_text(re.compile(r"\d block(?!s)"))
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
