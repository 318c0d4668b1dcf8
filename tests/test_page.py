"""The pages of `report --html` and `diff --html`, used in a browser."""

import contextlib
import os
import signal
import time

import pytest
from browser import chromium, opened
from support import MEMWHY, TESTS
from test_endings import limited  # noqa: F401

expect = pytest.importorskip("playwright.sync_api").expect

RECORDINGS = TESTS / "recordings"
OUT_OF_MEMORY = RECORDINGS / "cuda_out_of_memory.memwhy"
# A key is recorded if it has up to 40 characters and no digit.
MARKUP = "</script><img src=x onerror=alert()>"
LEAK = """
    import os, time
    kept = {KEY: []}
    for step in range(40):
        kept[KEY].append(b"x" * ((4 << 20) + step))  # COMMENT
        time.sleep(0.04)
    """


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(work, browser):
    """Runs memwhy with `--html`, and opens what it wrote."""
    with contextlib.ExitStack() as pages:

        def show(*arguments, **options):
            result = work.memwhy(*arguments, "--html", "page.html")
            assert (result.returncode, result.stderr) == (0, "")
            return pages.enter_context(opened(browser, work.folder / "page.html", **options))

        yield show


def fields(scope):
    return dict(zip(scope.locator("dt").all_inner_texts(), scope.locator("dd").all_inner_texts(), strict=True))


def test_the_verdict_comes_first_and_leads_to_its_holder(work, show):
    page = show("report", OUT_OF_MEMORY)
    finding = work.report(OUT_OF_MEMORY)["findings"][0]
    expect(page.locator("h1")).to_contain_text("Out of memory: an allocation on cuda:0 was refused")
    card = page.locator(".finding").first
    expect(card.locator(".fix")).to_be_in_viewport()
    expect(card).to_contain_text(finding["summary"])
    assert fields(card)["fix"] == finding["fix"].replace("`", "")

    page.get_by_role("button", name="host").click()
    page.get_by_role("button", name="Show the holder").click()
    expect(page.locator("#holders .cell.blamed")).to_be_focused()
    expect(page.locator("#holders .cell.blamed")).to_be_in_viewport()
    details = page.locator("#holders .details")
    expect(details.locator(".holder")).to_have_text("validate().losses[*].grad_fn.saved_tensors[*]")
    assert (fields(details)["shape"], fields(details)["dtype"]) == ("[1024, 4096] the largest", "float32")
    expect(details).to_contain_text(f"cuda_out_of_memory.py:{finding['allocated_at']['line']}, in validate()")


def test_the_timeline_zooms_and_gives_each_look(show):
    page = show("report", OUT_OF_MEMORY)
    timeline, title = page.locator("#timeline"), page.locator(".ledger .title")
    columns = timeline.locator(".column")
    expect(timeline.locator(".flag.death").first).to_contain_text("out of memory: cuda:0 refused")
    expect(title).to_contain_text("2.6 GiB by nvidia-smi's count")
    expect(timeline.locator(".limit")).to_have_count(0)
    page.get_by_label("Show the card's limit").check()
    expect(timeline.locator(".limit")).to_have_text("the card's limit, 79.6 GiB")
    page.get_by_label("Show the card's limit").uncheck()

    holders_then = page.get_by_label("Heap walk").input_value()
    columns.nth(2).click()
    expect(title).to_contain_text("a look after growth")
    expect(page.get_by_label("Heap walk")).not_to_have_value(holders_then)
    total = title.inner_text()
    page.keyboard.press("]")
    expect(title).not_to_have_text(total, use_inner_text=True)

    count, box = columns.count(), columns.nth(2).bounding_box()
    page.mouse.move(box["x"] - 10, box["y"] - 10)
    expect(timeline.locator(".tooltip").first).to_contain_text("allocated at most")
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] + 10, box["y"] - 10, steps=3)
    page.mouse.up()
    expect(columns).to_have_count(1)
    expect(timeline.locator(".flag.death")).to_have_count(0)
    page.keyboard.press("0")
    expect(columns).to_have_count(count)
    page.keyboard.press("+")
    page.get_by_role("button", name="Whole run").click()
    expect(page.get_by_role("button", name="Whole run")).to_be_disabled()


def test_the_flame_graph_regroups_and_zooms_by_mouse_and_keyboard(show):
    page = show("report", RECORDINGS / "cuda_batch_too_large.memwhy")
    page.get_by_role("button", name="Show the peak").click()
    expect(page.locator("#peak")).to_be_focused()
    cells, details = page.locator("#peak .cell"), page.locator("#peak .details")
    page.get_by_role("button", name="Roles").click()
    everything = cells.count()
    cells.first.click()
    page.keyboard.press("ArrowDown")
    expect(details.locator(".holder")).to_have_text("activations")
    expect(details.locator(".title")).to_contain_text("1.6 GiB")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(cells.first).to_contain_text("optimizer state")
    assert cells.count() < everything
    page.keyboard.press("Escape")
    expect(cells).to_have_count(everything)
    cells.nth(1).dblclick()
    page.locator("#peak .trail").get_by_role("button", name="all tensors and arrays").click()
    expect(cells).to_have_count(everything)


def test_search_theme_and_devices_by_keyboard_alone(show):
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

    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.keyboard.press("d")
    expect(page.locator(".ledger .title")).to_contain_text("resident")
    page.keyboard.press("1")
    expect(page.locator("h1")).to_be_in_viewport()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_several_nodes_stand_side_by_side(show):
    page = show("report", RECORDINGS / "healthy_training.memwhy", OUT_OF_MEMORY)
    rows = page.locator("#processes tbody tr")
    expect(rows).to_have_count(2)
    expect(rows.first).to_contain_text("retained-graph")
    expect(rows.first).to_have_attribute("aria-current", "true")
    rows.nth(1).get_by_role("button").click()
    expect(page.locator("#holders")).to_contain_text("optimizer")
    page.keyboard.press("n")
    expect(page.locator("#holders")).to_contain_text("validate().losses")
    page.get_by_role("button", name="Host, at the last look").click()
    expect(rows.nth(1)).to_contain_text("retained-graph")


@pytest.mark.parametrize("name", ["leak", "fragmented-oom"])
def test_a_snapshot_on_a_narrow_screen(show, name):
    page = show("report", TESTS / f"snapshots/{name}.pickle.gz", viewport={"width": 380, "height": 800})
    expect(page.locator("#timeline")).to_contain_text("A snapshot has no clock")
    expect(page.locator(".ledger .title")).to_contain_text("reserved")
    expect(page.locator("#holders .details")).to_contain_text("blocks from")
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_a_run_that_is_still_going_and_then_killed(work, show):
    source = LEAK.replace("KEY", "'key'") + "print(os.getpid(), flush=True); time.sleep(60)"
    with work.start(MEMWHY, "run", "--quiet", "-o", "run.memwhy", work.write(source)) as running:
        pid = int(running.stdout.readline())
        try:
            page = show("report", "run.memwhy")
        finally:
            os.kill(pid, signal.SIGKILL)
    expect(page.locator(".run")).to_contain_text("unfinished after")
    expect(page.locator(".flag.death")).to_have_count(0)
    expect(page.locator("#holders .details")).to_contain_text("kept['key']")

    page = show("report", "run.memwhy")
    expect(page.locator("#verdict")).to_contain_text("ended by SIGKILL")
    expect(page.locator(".flag.death").first).to_have_text("ended by signal 9")


def test_a_kill_for_memory_is_drawn_at_the_limit(work, show, limited):  # noqa: F811
    script = work.write(LEAK.replace("KEY", "'key'").replace("range(40)", "range(200)").replace("0.04", "0.02"))
    assert work.call(*limited, MEMWHY, "run", "-o", "run.memwhy", script).returncode == 137
    page = show("report", "run.memwhy")
    expect(page.locator("h1")).to_contain_text("out-of-memory killer")
    expect(page.locator(".limit")).to_have_text("the cgroup's limit, 400 MiB")
    expect(page.locator(".flag.death").first).to_have_text("killed by the kernel: out of memory")


@pytest.mark.parametrize("share", [0.02, 0.5])
def test_a_recording_that_was_cut_short_says_so(work, show, share):
    whole = OUT_OF_MEMORY.read_bytes()
    (work.folder / "cut.memwhy").write_bytes(whole[: int(share * len(whole))])
    expect(show("report", "cut.memwhy").locator("#verdict")).to_contain_text("damaged")


def test_a_program_that_is_not_python_has_its_ledger_from_outside(work, show):
    assert work.run("--", "sleep", "0.3").returncode == 0
    page = show("report", "run.memwhy")
    expect(page.locator("h1")).to_contain_text("No verdict")
    expect(page.locator(".ledger .title")).to_contain_text("a look from outside")


def test_the_users_text_stays_text(work, show):
    source = LEAK.replace("KEY", repr(MARKUP)).replace("COMMENT", f"{MARKUP} \u202e\x1b[31m")
    source += f"import memwhy; memwhy.mark({MARKUP!r})"
    script = work.write(source, "<img src=x onerror=alert(2)>.py")
    assert work.run(script, MARKUP, env={"OMP_MARKUP": MARKUP}).returncode == 0
    page = show("report", "run.memwhy")
    page.locator("#holders .cell").nth(1).click()
    expect(page.locator("#holders .details .holder")).to_contain_text(f"kept['{MARKUP}']")
    expect(page.locator("#holders .details")).to_contain_text(f"{script}:4")
    expect(page.locator("#holders .details pre").first).to_contain_text(f"# {MARKUP} \\u{{202e}}\\u{{1b}}[31m")
    expect(page.locator(".flag.mark").first).to_have_text(MARKUP)
    expect(page.locator(".run")).to_contain_text(MARKUP)
    assert MARKUP in page.title()
    page.get_by_label("Search").fill(MARKUP)
    expect(page.locator(".results")).to_contain_text(f"OMP_MARKUP {MARKUP}")
    expect(page.locator("img")).to_have_count(0)

    page = show("diff", OUT_OF_MEMORY, "run.memwhy")
    expect(page.locator("#holders")).to_contain_text(f"kept['{MARKUP}']")
    expect(page.locator("#environment")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_a_diff_shows_what_a_fix_gave_back(show):
    page = show("diff", OUT_OF_MEMORY, RECORDINGS / "cuda_out_of_memory-fixed.memwhy")
    expect(page.locator("h1")).to_have_text("Fixed")
    page.get_by_text("problem: retained-graph, gone").click()
    expect(page.locator(".finding .fix").first).to_be_visible()
    gpu = page.locator(".device").first
    expect(gpu.locator("h2")).to_contain_text("cuda:0 \N{MINUS SIGN}1.9 GiB")
    expect(gpu.locator("canvas")).to_be_visible()
    page.get_by_role("button", name="At the peak").click()
    page.get_by_label("Search").fill("activations")
    expect(gpu.locator("tbody tr:visible")).to_have_count(1)
    expect(page.locator("#holders tbody tr").first).to_contain_text("validate().losses")


def test_the_policy_lets_nothing_reach_a_network(show):
    policy = show("report", OUT_OF_MEMORY).locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
    sources = dict(directive.split(" ", 1) for directive in policy.split("; "))
    assert sources["default-src"] == "'none'"
    assert all(
        source in ("'none'", "data:", "'script'") or source.startswith("'sha256-") for source in sources.values()
    )


@pytest.mark.slow
def test_three_days_of_64_ranks_give_a_small_page_that_opens_at_once(work, browser):
    simulate = ["cargo", "run", "--release", "-p", "memwhy-record", "--example", "simulate", 72, 64, work.folder]
    assert work.call(*simulate, cwd=TESTS.parent, timeout=1200).returncode == 0
    assert work.memwhy("report", *work.folder.glob("*.memwhy"), "--html", "page.html", timeout=1200).returncode == 0
    assert (work.folder / "page.html").stat().st_size < 10e6
    began = time.monotonic()
    with opened(browser, work.folder / "page.html") as page:
        assert time.monotonic() - began < 4
        expect(page.locator("#processes tbody tr")).to_have_count(64)
        expect(page.locator("#processes tbody tr").first).to_contain_text("rank 63")
