"""Each kind of chart, under the mouse."""

import gzip
import pickle
import re
import time

import pytest
from browser import (  # noqa: F401
    OUT_OF_MEMORY,
    PHONE,
    RANKS,
    RECORDINGS,
    browser,
    bytes_of,
    data_of,
    double_click,
    opened,
    point_at,
    show,
)
from support import MIB, TESTS

expect = pytest.importorskip("playwright.sync_api").expect

FIXED = RECORDINGS / "gpu/cuda_out_of_memory-fixed.memwhy"
KILLED = RECORDINGS / "cpu/step_lora_in_cgroup.memwhy"
# A click on a curve waits for a second one for less than this.
CLICK_SETTLES_MS = 600


def test_the_timeline_zooms_and_gives_each_column(show):
    page = show("report", OUT_OF_MEMORY)
    timeline, title = page.locator("#timeline"), page.locator(".ledger .title")
    columns = timeline.locator(".column")
    expect(timeline.locator(".flag.death").first).to_contain_text("out of memory: failed allocation of")
    expect(title).to_contain_text("2.6 GiB by nvidia-smi's count")
    expect(timeline.locator(".limit")).to_have_count(1)
    page.get_by_label("Show PyTorch's cap").uncheck()

    holders_then = page.get_by_label("Heap walk").input_value()
    columns.nth(2).click()
    expect(title).to_contain_text("a heap walk after growth")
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


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("gpu/cuda_out_of_memory", "PyTorch's cap, about 2.0 GiB without the context"),
        ("h200/oom_vit_batch", "PyTorch's cap, 12.0 GiB without the context"),
        ("gpu/healthy_training", "the card's limit, 79.6 GiB"),
    ],
)
def test_a_gpus_limit_is_the_one_that_would_be_met(show, name, label):
    page = show("report", RECORDINGS / f"{name}.memwhy")
    expect(page.locator(".limit")).to_have_count(int("cap" in label))
    page.locator("#timeline").get_by_role("checkbox").check()
    expect(page.locator(".limit")).to_have_text(label)


def test_a_column_under_the_pointer_gives_its_own_total_and_the_rulers_names_are_whole(work, show):
    page = show("report", OUT_OF_MEMORY)
    chart = page.get_by_role("group", name="The ledger")
    columns = data_of(work.folder / "page.html")["process-0"]["devices"][0]["columns"]
    for index in (1, 2):
        chart.locator(".column").nth(index).hover()
        assert bytes_of(chart.locator(".tooltip .size")) == columns[index]["total"]
    name = chart.locator(".ruler b", has_text="iteration").bounding_box()
    assert chart.bounding_box()["x"] <= name["x"]
    assert name["x"] + name["width"] <= chart.locator(".ruler span").first.bounding_box()["x"]


def test_a_finger_zooms_by_dragging_sideways_and_scrolls_by_dragging_up(browser, show):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can be given a finger's moves")
    page = show("report", OUT_OF_MEMORY, viewport=PHONE, has_touch=True)
    screen, whole = page.context.new_cdp_session(page), page.get_by_role("button", name="Whole run")

    def drag(right, down):
        x, y = point_at(page.get_by_role("group", name="The ledger"), 0.3, 0.5)
        top = page.evaluate("scrollY")
        for step, kind in enumerate(["touchStart", *["touchMove"] * 4]):
            points = [{"x": x + step * right / 4, "y": y + step * down / 4}]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return top

    drag(100, 0)
    expect(whole).to_be_enabled()
    page.get_by_role("group", name="The ledger").press("0")
    top = drag(20, -120)
    page.wait_for_function("top => scrollY > top", arg=top)
    expect(whole).to_be_disabled()


def test_the_chart_of_lines_follows_the_pointer_and_shows_a_line_alone(show):
    page = show("report", OUT_OF_MEMORY)
    chart, side = page.get_by_role("group", name="by line"), page.locator(".lines")
    point_at(chart, 0.02, 0.5)
    expect(side.locator(".title")).to_contain_text("0 B allocated at most")
    expect(side.locator(".title")).to_contain_text("From ")
    page.mouse.move(0, 0)
    expect(side.locator(".title")).to_contain_text("as in the chosen column")

    picture = chart.locator("canvas").evaluate("canvas => canvas.toDataURL()")
    side.locator("button.row").last.click()
    expect(side.locator("button.row").last).to_have_attribute("aria-pressed", "true")
    assert chart.locator("canvas").evaluate("canvas => canvas.toDataURL()") != picture


def test_the_figures_by_line_are_those_of_the_chosen_column(work, show):
    page = show("report", OUT_OF_MEMORY)
    gpu = data_of(work.folder / "page.html")["process-0"]["devices"][0]
    for index, column in enumerate(gpu["columns"][:-1]):
        page.locator(".column").nth(index).click()
        when = re.search(r"At (.*? s),", page.locator(".ledger .title").inner_text())[1]
        expect(page.locator(".lines .title")).to_contain_text(f"At {when},")
        in_ledger = sum(row["bytes"] for row in column["rows"] if row["kind"] in ("tensors", "workspaces", "foreign"))
        assert bytes_of(page.locator(".lines .title .size")) == pytest.approx(in_ledger, rel=0.02, abs=2 * MIB)


def test_a_column_with_no_heap_walk_says_when_the_holders_are_from(work, show):
    page = show("report", RECORDINGS / "cpu/killed.memwhy")
    device = data_of(work.folder / "page.html")["process-0"]["devices"][0]
    index, column = next((index, it) for index, it in enumerate(device["columns"]) if not it["is_walk"])
    nearest = min(device["walks"], key=lambda walk: abs(walk["seconds"] - column["seconds"]))
    page.locator(".column").nth(index).dispatch_event("click")
    walk_time = f"{round(nearest['seconds'], 2):g} s"
    for section in ("#timeline", "#holders"):
        expect(page.locator(f"{section} .notice")).to_contain_text("There was no heap walk at")
        expect(page.locator(f"{section} .notice")).to_contain_text(f"The holders are from {walk_time}")
    assert page.get_by_label("Heap walk").input_value().startswith(f"at {walk_time}")
    until = re.search(r"to ([\d.]+) s\.", page.locator(".lines .title").inner_text())[1]
    assert column["is_estimate"] or float(until) <= column["seconds"] + 0.005

    page.get_by_label("Heap walk").select_option(index=0 if nearest != device["walks"][0] else 1)
    expect(page.locator(".notice")).to_have_text(["", ""])


def test_the_timeline_counts_training_steps(show):
    page = show("report", RECORDINGS / "gpu/cuda_batch_too_large.memwhy")
    # The program has forty steps before the one that runs out.
    expect(page.locator(".ruler b")).to_have_text("steps")
    expect(page.locator(".ruler span").last).to_have_text("40")
    expect(page.locator(".ledger .title")).to_contain_text("After 40 steps; in iteration 41 of 41 of the loop at")
    page.locator(".column").last.hover()
    expect(page.locator("#timeline .tooltip").first).to_contain_text("after 40 steps")


def test_the_timeline_counts_the_iterations_of_a_loop_that_does_not_train(work, show):
    page = show("report", OUT_OF_MEMORY)
    finding = work.report(OUT_OF_MEMORY)["findings"][0]
    expect(page.locator("#timeline .legend").first).to_contain_text(f"of the loop at {finding['iteration']}")
    counts = [int(text) for text in page.locator(".ruler span").all_inner_texts()]
    assert len(counts) > 2
    assert counts == sorted(counts)
    # Each iteration keeps one tensor, and the last failed before it could.
    assert counts[-1] == finding["members"] + 1


def test_marks_are_flagged_in_order(work, show):
    source = """
        import memwhy, time
        for name in ["load", "train", "save"]:
            memwhy.mark(name)
            time.sleep(0.15)
        """
    assert work.run(work.write(source)).returncode == 0
    marks = show("report", "run.memwhy").get_by_role("group", name="The ledger").locator(".flag.mark")
    expect(marks).to_have_text(["load", "train", "save"])
    lefts = [mark.bounding_box()["x"] for mark in marks.all()]
    assert lefts == sorted(set(lefts))
    marks.nth(1).locator("span").hover()
    expect(marks.nth(1)).to_have_attribute("title", re.compile(r"train, at [\d.]+ s"))


def test_a_kernel_kill_is_flagged_where_memory_met_the_limit(work, show):
    page = show("report", KILLED)
    chart, limit = page.get_by_role("group", name="The ledger"), work.report(KILLED)["outcome"]["limit"]["bytes"]
    expect(chart.locator(".flag.death")).to_have_text("killed by the kernel: out of memory")
    expect(chart.locator(".limit")).to_contain_text("the cgroup's limit")
    point_at(chart, 0.96, 0.3)
    assert bytes_of(chart.locator(".tooltip .size").first) > 0.85 * limit
    chart.locator(".column").first.click()
    expect(chart.locator(".column").first).to_have_class(re.compile("chosen"))


def test_a_curve_of_the_processes_names_its_process_and_opens_it(show):
    page = show("report", RANKS)
    chart, current = page.locator("#processes .chart").first, page.locator("#processes tr[aria-current=true] .link")
    leaking = current.inner_text()
    point_at(chart, 0.75, 0.98)
    expect(chart.locator(".tooltip .name")).to_have_text(leaking)
    x, y = point_at(chart, 0.75, 0.02)
    expect(chart.locator(".tooltip .name")).not_to_have_text(leaking)
    other = chart.locator(".tooltip .name").inner_text()
    page.mouse.click(x, y)
    expect(current).to_have_text(other)
    expect(page.locator("#timeline")).to_be_focused()


def test_a_drag_or_a_double_click_on_the_processes_only_zooms(show):
    page = show("report", RANKS)
    section = page.locator("#processes")
    chart, whole = section.locator(".chart").first, section.get_by_role("button", name="Whole run")
    current = section.locator("tr[aria-current=true] .link")
    leaking = current.inner_text()
    point_at(chart, 0.5, 0.02)
    page.mouse.down()
    x, y = point_at(chart, 0.75, 0.02)
    page.mouse.up()
    expect(whole).to_be_enabled()
    page.wait_for_timeout(CLICK_SETTLES_MS)
    double_click(page, x, y)
    expect(whole).to_be_disabled()
    page.wait_for_timeout(CLICK_SETTLES_MS)
    expect(current).to_have_text(leaking)
    expect(chart).to_be_in_viewport()


def test_the_curves_and_bars_of_the_processes_have_a_key(show):
    section = show("report", RANKS).locator("#processes")
    expect(section.locator(".legend").first.locator("li")).to_have_text(
        ["RAM, resident", "a process with a problem here", "another process"]
    )
    parts = section.locator(".bar i").evaluate_all("all => all.filter(it => it.offsetWidth > 1).map(it => it.title)")
    assert len(parts) > 4
    assert {title.split()[0] for title in parts} <= set(section.locator(".key li").all_inner_texts())


def test_the_total_of_the_processes_says_when_it_is_from_and_is_no_row_of_a_diff(work, show):
    (tree,) = work.report(RANKS)["trees"]
    total = show("report", RANKS).locator("#processes > .hint")
    when = re.match(r"At their peak, at ([\d.]+) s, all", total.inner_text())[1]
    assert float(when) == pytest.approx(tree["seconds"], abs=0.01)
    assert bytes_of(total.locator(".size")) == tree["proportional_bytes"]

    section = show("diff", RANKS, RANKS).locator("#processes")
    expect(section.locator("tbody tr")).to_have_count(len(work.report(RANKS)["processes"]))
    expect(section.locator("> .hint")).to_contain_text("At their peak")
    assert bytes_of(section.locator("> .hint .size").first) == tree["proportional_bytes"]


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
    page.get_by_role("button", name="RAM, at the last reading").click()
    expect(rows.nth(1)).to_contain_text("retained-graph")


def test_each_gpu_of_a_process_has_its_own_ledger_and_its_own_blame(work, show):
    with gzip.open(TESTS / "snapshots/leak.pickle.gz") as file:
        snapshot = pickle.load(file)
    # The leak moves to a second GPU. The first gets a few of the same blocks, from the same lines, and no history.
    segments = snapshot["segments"]
    copies = [{**segment, "address": segment["address"] + (1 << 44)} for segment in segments[-3:]]
    snapshot["segments"] = copies + [{**segment, "device": 1} for segment in segments]
    snapshot["device_traces"].insert(0, [])
    (work.folder / "two.pickle").write_bytes(pickle.dumps(snapshot))

    page = show("report", "two.pickle")
    devices, total = (
        page.get_by_role("group", name="Device").get_by_role("button"),
        page.locator(".ledger .title .size"),
    )
    expect(devices).to_have_text([re.compile("cuda:0"), re.compile("cuda:1")])
    expect(devices.nth(1)).to_have_attribute("aria-pressed", "true")
    assert bytes_of(total) == sum(segment["total_size"] for segment in segments)
    expect(page.locator(".cell.blamed")).to_have_count(1)
    devices.first.click()
    assert bytes_of(total) == sum(segment["total_size"] for segment in copies)
    expect(page.locator("#holders .cell").nth(1)).to_be_visible()
    expect(page.locator(".cell.blamed")).to_have_count(0)


def test_a_diff_that_got_worse_gives_both_runs_under_the_pointer(show):
    page = show("diff", FIXED, OUT_OF_MEMORY)
    expect(page.locator("h1")).to_have_text("Worse")
    expect(page.locator(".finding.problem summary")).to_contain_text("problem: retained-graph, new")
    gpu = page.locator(".device").first
    expect(gpu.locator("h2")).to_contain_text("cuda:0 +1.9 GiB")
    chart, times, after = gpu.locator(".chart"), [], []
    for across in (0.7, 0.8):
        x, y = point_at(chart, across, 0.5)
        expect(chart.locator(".tooltip .name")).to_have_text(["before", "after"])
        times.append(float(chart.locator(".tooltip .hint").inner_text().removesuffix(" s")))
        after.append(bytes_of(chart.locator(".tooltip .size").last))
    assert 0 < times[0] < times[1]
    assert 0 < after[0] < after[1]

    page.mouse.click(x, y)
    page.keyboard.press("+")
    point_at(chart, 0.02, 0.5)
    assert float(chart.locator(".tooltip .hint").inner_text().removesuffix(" s")) > times[0] / 3


def test_fits_curve_has_its_runs_its_predictions_and_its_limit(work, browser):
    program = work.write("import sys, time\nkept = b'x' * (int(sys.argv[1]) << 20)\ntime.sleep(0.1)")
    result = work.memwhy("fit", "--limit=200MiB", "--html", "page.html", program, "{}", "--hf-token", "hunter2")
    assert result.returncode == 0, result.stderr
    answer = data_of(work.folder / "page.html")["fit"]["answer"]
    assert f"{answer['largest']} is the largest size" in result.stdout
    with opened(browser, work.folder / "page.html") as page:
        chart = page.locator(".chart")
        expect(page.locator("h1")).to_contain_text(f"{answer['largest']} is the largest size")
        expect(page.locator(".run")).to_contain_text("program.py {} --hf-token")
        expect(page.locator(".run")).not_to_contain_text("hunter2")
        expect(chart.locator(".limit")).to_have_text("the limit, 200 MiB")
        expect(chart.locator(".flag")).to_have_text(f"largest: {answer['largest']}")
        expect(chart.locator(".dot")).to_have_count(len(answer["runs"]))
        x, y = point_at(chart, 0.9, 0.5)
        size = int(re.match(r"size (\d+), predicted: does not fit", chart.locator(".tooltip").inner_text())[1])
        # The program takes a MiB for each unit of size, on top of Python's own.
        assert bytes_of(chart.locator(".tooltip .size").first) == pytest.approx(size * MIB, rel=0.2)
        page.mouse.click(x, y)
        expect(page.locator("tr[aria-current=true] td").first).to_have_text(str(2 * answer["largest"]))


@pytest.mark.parametrize(
    "arguments", [["report", OUT_OF_MEMORY, RANKS], ["diff", FIXED, OUT_OF_MEMORY]], ids=lambda it: it[0]
)
def test_on_a_phone_each_tooltip_is_whole(show, arguments):
    charts = show(*arguments, viewport=PHONE).locator(".chart:not([aria-label*='by line'])").all()
    assert len(charts) > 1
    for chart in charts:
        for across in (0.35, 0.48, 0.52):
            point_at(chart, across, 0.5)
            outer, tooltip = chart.bounding_box(), chart.locator(".tooltip").bounding_box()
            assert outer["x"] - 1 <= tooltip["x"] <= outer["x"] + outer["width"] - tooltip["width"] + 1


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
        expect(page.locator(".flag.mark")).not_to_have_count(0)
        # Each rank has a GPU of its own, and the last one leaks.
        chart = page.locator("#processes .chart").first
        point_at(chart, 0.9, 0.98)
        expect(chart.locator(".tooltip")).to_contain_text(re.compile("rank 63, .* on node-7.*cuda:7"))
        page.mouse.click(*point_at(chart, 0.9, 0.02))
        expect(page.locator("#processes tr[aria-current=true]")).not_to_contain_text("rank 63")
