"""The treemap of holders and the flame graph of the peak, in a browser."""

import re

import pytest
from browser import OUT_OF_MEMORY, RECORDINGS, TOO_LARGE, browser, bytes_of, double_click_on, fields, show  # noqa: F401
from support import MIB

expect = pytest.importorskip("playwright.sync_api").expect


def test_the_flame_graph_regroups_and_zooms_by_mouse_and_keyboard(show):
    page = show("report", TOO_LARGE)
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
    double_click_on(cells.nth(1))
    page.locator("#peak .trail").get_by_role("button", name="all tensors and arrays").click()
    expect(cells).to_have_count(everything)


@pytest.mark.parametrize("section", ["#holders", "#peak"])
def test_a_box_answers_the_pointer_and_a_click(show, section):
    page = show("report", TOO_LARGE)
    box = page.locator(f"{section} .cell[aria-selected=false]").last
    title, colour = box.get_attribute("title"), box.evaluate("box => getComputedStyle(box).backgroundColor")
    box.hover()
    expect(box).not_to_have_css("background-color", colour)
    box.click()
    expect(page.locator(f"{section} .cell[aria-selected=true]")).to_have_attribute("title", title)
    assert title.endswith(page.locator(f"{section} .details .title .size").inner_text())


def test_a_peak_blames_the_activations_and_not_a_workspace_from_the_same_line(show):
    page = show("report", TOO_LARGE)
    blamed = page.locator("#holders .cell.blamed")
    expect(blamed.first).to_have_attribute("title", "forward().input, 1.5 GiB")
    expect(blamed.first).to_have_attribute("aria-selected", "true")
    assert all(box.get_attribute("title").startswith("forward().input") for box in blamed.all())
    # Before the large batch came there was nothing to blame.
    page.get_by_label("Heap walk").select_option(index=0)
    expect(blamed).to_have_count(0)


def test_a_native_leak_blames_its_librarys_blocks(work, show):
    recording = RECORDINGS / "cpu/native_library_leak.memwhy"
    blamed = show("report", recording).locator("#holders .cell.blamed")
    expect(blamed.first).to_contain_text(work.report(recording)["findings"][0]["library"])


def test_the_flame_graph_opens_a_sequential_by_layer(show):
    page = show("report", TOO_LARGE)
    page.get_by_role("button", name="Modules").click()
    double_click_on(page.locator("#peak .cell[title^='Sequential[*]']"))
    layers = page.locator("#peak .cell[title^='Sequential[']:not([title^='Sequential[*]'])")
    numbers = [int(re.search(r"\d+", layer.get_attribute("title"))[0]) for layer in layers.all()]
    assert len(numbers) > 10
    assert numbers == sorted(set(numbers))
    names = layers.locator(".name").evaluate_all(
        "all => all.map(it => [it.innerText, it.scrollWidth > it.clientWidth])"
    )
    assert len(names) > 10
    assert all(re.fullmatch(r"\[\d+\]", name) and not is_cut for name, is_cut in names), names
    page.keyboard.press("Escape")
    expect(layers).to_have_count(0)


def test_the_treemap_opens_a_sequential_by_layer(work, show):
    source = """
        import torch
        net = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024 * width, bias=False) for width in (1, 4, 2)))
        """
    assert work.run(work.write(source)).returncode == 0
    page = show("report", "run.memwhy")
    page.locator("#holders .cell[title^='net[*]']").first.click()
    page.get_by_role("button", name="Open the layers").click()
    for number, mib in enumerate([4, 16, 8]):
        box = page.locator(f"#holders .cell[title^='net[{number}]']")
        expect(box.locator(".name")).to_have_text(f"[{number}]")
        box.click()
        expect(page.locator("#holders .details .holder")).to_have_text(f"net[{number}]")
        assert bytes_of(page.locator("#holders .details .title .size")) == pytest.approx(mib * MIB, rel=0.01)


def test_a_mixed_group_is_not_given_as_a_product(show):
    page = show("report", OUT_OF_MEMORY)
    assert re.fullmatch(
        r"\d+ tensors, the largest float32\[1024, 4096\]", fields(page.locator("#holders .details"))["is"]
    )
    expect(page.locator("#holders")).not_to_contain_text("\N{MULTIPLICATION SIGN}")


def test_a_library_is_one_box_that_opens_by_line(show):
    page = show("report", TOO_LARGE)
    page.get_by_role("button", name="host").click()
    page.get_by_label("Search").fill("libcuda.so.1")
    expect(page.get_by_role("option").filter(has_text=re.compile("^holder"))).to_have_count(1)
    page.get_by_role("option").filter(has_text=re.compile("^holder")).click()
    lines = page.locator("#holders .details button.row .name").all_inner_texts()
    assert len(set(lines)) == len(lines) > 1
    assert all(re.fullmatch(r"\w+\.py:\d+|no Python stack", line) for line in lines)
