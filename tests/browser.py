"""Opens memwhy's pages in headless Chromium and, among the slow tests, in Firefox."""

import base64
import contextlib
import gzip
import json
import re
import shutil

import pytest
from support import TESTS

RECORDINGS = TESTS / "recordings"
OUT_OF_MEMORY = RECORDINGS / "gpu/cuda_out_of_memory.memwhy"
TOO_LARGE = RECORDINGS / "gpu/cuda_batch_too_large.memwhy"
RANKS = RECORDINGS / "cpu/one_rank_leaks.memwhy"
PHONE = {"width": 380, "height": 800}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request):
    name = request.param
    executable = shutil.which(name) or shutil.which(f"{name}-esr") or pytest.skip(f"{name} is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        if name == "chromium":
            yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", *QUIET])
        else:
            # This channel drives an ordinary Firefox, rather than Playwright's own build.
            yield playwright.firefox.launch(executable_path=executable, channel="moz-firefox")


@pytest.fixture
def show(work, browser):
    """Runs memwhy with `--html`, and opens what it wrote."""
    with contextlib.ExitStack() as pages:

        def show(*arguments, **options):
            result = work.memwhy(*arguments, "--html", "page.html")
            assert (result.returncode, result.stderr) == (0, "")
            return pages.enter_context(opened(browser, work.folder / "page.html", **options))

        yield show


@contextlib.contextmanager
def opened(browser, path, fragment="", **options):
    """The page, once it is drawn. Afterwards it must have logged nothing, and asked for nothing but itself."""
    page = browser.new_page(**{"viewport": {"width": 1360, "height": 900}, "offline": True, **options})
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri() + fragment)
    page.wait_for_selector("body.ready, p.failure")
    yield page
    page.close()
    assert (complaints, {url.partition("#")[0] for url in requests} - {path.as_uri()}) == ([], set())


def fields(scope):
    return dict(zip(scope.locator("dt").all_inner_texts(), scope.locator("dd").all_inner_texts(), strict=True))


def point_at(chart, across, up):
    """Moves the mouse to these shares of a chart's plot, from its left and its bottom. Returns where that is."""
    chart.scroll_into_view_if_needed()
    box = chart.locator(".u-over").bounding_box()
    x, y = round(box["x"] + across * box["width"]), round(box["y"] + (1 - up) * box["height"])
    chart.page.mouse.move(x, y, steps=2)
    return x, y


def double_click(page, x, y):
    if page.context.browser.browser_type.name != "firefox":
        page.mouse.dblclick(x, y)
        return
    # Playwright's double click can reach Firefox as two single ones, so its events are made in the page.
    page.mouse.move(x, y)
    page.evaluate(
        """([clientX, clientY]) => [["click", 1], ["click", 2], ["dblclick", 2]].forEach(([type, detail]) =>
            document.elementFromPoint(clientX, clientY)
                .dispatchEvent(new MouseEvent(type, { bubbles: true, detail, clientX, clientY })))""",
        [x, y],
    )


def double_click_on(element):
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    double_click(element.page, round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2))


def bytes_of(size):
    """The exact count behind a size on the page."""
    return int(re.sub(r"\D", "", size.get_attribute("title")))


def data_of(path):
    """What is packed in a page, by the id of its element."""
    packed = re.findall(r'<script type="application/gzip" id="(.*?)">(.*?)</script>', path.read_text())
    return {name: json.loads(gzip.decompress(base64.b64decode(text))) for name, text in packed}
