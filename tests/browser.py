"""Opens memwhy's pages in headless Chromium."""

import base64
import contextlib
import gzip
import json
import re
import shutil

import pytest

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@contextlib.contextmanager
def chromium():
    executable = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", *QUIET])


@contextlib.contextmanager
def opened(browser, path, **options):
    """The page, once it is drawn. Afterwards it must have logged nothing, and asked for nothing but itself."""
    page = browser.new_page(**{"viewport": {"width": 1360, "height": 900}, "offline": True, **options})
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body.ready, .failure")
    yield page
    page.close()
    assert (complaints, requests) == ([], [path.as_uri()])


def data_of(path):
    """What is packed in a page, by the id of its element."""
    packed = re.findall(r'<script type="application/gzip" id="(.*?)">(.*?)</script>', path.read_text())
    return {name: json.loads(gzip.decompress(base64.b64decode(text))) for name, text in packed}
