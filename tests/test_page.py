"""What the pages of `report --html` and `diff --html` say, in a browser."""

import os
import re
import signal

import pytest
from browser import OUT_OF_MEMORY, RECORDINGS, browser, fields, show  # noqa: F401
from support import MEMWHY
from targets import attach, running
from test_endings import limited  # noqa: F401

expect = pytest.importorskip("playwright.sync_api").expect

# It has only harmless words, so it is recorded as a key, an argument, a variable and a mark.
MARKUP = "</code><a id=x name=load()>"
LEAK = """
    import os, time
    kept = {KEY: []}
    for step in range(40):
        kept[KEY].append(b"x" * ((4 << 20) + step)); "STRING"
        time.sleep(0.04)
    """


def test_the_verdict_comes_first_and_leads_to_its_holder(work, show):
    page = show("report", OUT_OF_MEMORY)
    finding = work.report(OUT_OF_MEMORY)["findings"][0]
    expect(page.locator("h1")).to_contain_text("Out of memory: cuda:0 had no room for an allocation")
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


def test_a_run_that_is_still_going_and_then_killed(work, show):
    source = LEAK.replace("KEY", "'key'") + "print(os.getpid(), flush=True); time.sleep(60)"
    with work.start(MEMWHY, "run", "--quiet", "-o", "run.memwhy", work.write(source)) as started:
        pid = int(started.stdout.readline())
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


def test_a_kill_for_memory_is_drawn_at_the_limit(work, show, limited):
    script = work.write(LEAK.replace("KEY", "'key'").replace("range(40)", "range(200)").replace("0.04", "0.02"))
    assert work.call(*limited, MEMWHY, "run", "-o", "run.memwhy", script).returncode == 137
    page = show("report", "run.memwhy")
    expect(page.locator("h1")).to_contain_text("out-of-memory killer ended a process")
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
    expect(page.locator(".ledger .title")).to_contain_text("a reading from outside")


def test_the_users_text_stays_text(work, show):
    source = LEAK.replace("KEY", repr(MARKUP)).replace("STRING", f'{MARKUP}"; "\u202e"; "\x1b[')
    source += f"import memwhy; memwhy.mark({MARKUP!r})"
    script = work.write(source, "</script><img src=x onerror=alert(2)>.py")
    assert work.run(script, MARKUP, env={"OMP_MARKUP": MARKUP}).returncode == 0
    page = show("report", "run.memwhy")
    page.locator("#holders .cell").nth(1).click()
    expect(page.locator("#holders .details .holder")).to_contain_text(f"kept['{MARKUP}']")
    expect(page.locator("#holders .details")).to_contain_text(f"{script.removeprefix('</')}:4")
    expect(page.locator("#holders .details pre").first).to_contain_text(f'"{MARKUP}"; "\\u{{202e}}"; "\\u{{1b}}["')
    expect(page.locator(".flag.mark").first).to_have_text(MARKUP)
    expect(page.locator(".run")).to_contain_text(MARKUP)
    assert MARKUP in page.title()
    page.get_by_label("Search").fill(MARKUP)
    expect(page.locator(".results")).to_contain_text(f"OMP_MARKUP {MARKUP}")
    expect(page.locator("img, #x")).to_have_count(0)

    page = show("diff", OUT_OF_MEMORY, "run.memwhy")
    expect(page.locator("#holders")).to_contain_text(f"kept['{MARKUP}']")
    expect(page.locator("#environment")).to_contain_text(MARKUP)
    expect(page.locator("img, #x")).to_have_count(0)


def test_a_diff_shows_what_a_fix_gave_back(show):
    page = show("diff", OUT_OF_MEMORY, RECORDINGS / "gpu/cuda_out_of_memory-fixed.memwhy")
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


def test_a_failure_has_its_own_time_and_not_the_runs(work, show):
    outcome = work.report(OUT_OF_MEMORY)["outcome"]
    failed, ended = (f"{outcome[name]:.{int(outcome[name] < 10)}f} s" for name in ("failed_at_seconds", "seconds"))
    assert failed != ended
    page = show("report", OUT_OF_MEMORY)
    expect(page.locator("h1")).to_contain_text(f"after {failed}")
    expect(page.locator(".run")).to_contain_text(f"out of memory after {failed}, exit code 1 after {ended}")


def test_a_finding_has_its_count_its_pace_and_the_line_that_keeps_in_a_diff_too(work, show):
    leak, fixed = (RECORDINGS / f"cpu/far_from_allocation{end}.memwhy" for end in ("", "-fixed"))
    finding = work.report(leak)["findings"][0]
    for page in (show("report", leak), show("diff", fixed, leak)):
        card = page.locator(".finding").first
        shown = fields(card)
        assert f"({finding['members']:,} {finding['members_are']}" in shown["held by"]
        assert f":{finding['kept_at']['line']}" in shown["kept"]
        assert f":{finding['allocated_at']['line']}" in shown["allocated"]
        expect(card.locator(".figures")).to_contain_text(f"grew for {finding['iterations']:,} ")
        expect(card).to_contain_text(re.compile(r"grow(s|ing) by [\d.]+ [KM]iB per "))
        expect(card.locator(".figures")).to_contain_text("for no purpose that memwhy can see")


def test_a_finding_has_one_forecast(work, show):
    killed = RECORDINGS / "cpu/killed.memwhy"
    finding = work.report(killed)["findings"][0]
    assert finding["final_bytes"] > finding["bytes"]
    card = show("report", killed).locator(".finding").first
    assert "until" in fields(card)["time left"]
    expect(card).not_to_contain_text(re.compile("will (reach|be)"))
    expect(show("report", OUT_OF_MEMORY).locator(".figures").first).to_contain_text("will reach 3.5 GiB")


def test_a_step_that_ran_out_has_its_need_and_its_remedies(work, show):
    recording = RECORDINGS / "mock/step_vit_batch.memwhy"
    finding = work.report(recording)["findings"][0]
    card = show("report", recording).locator(".finding").first
    expect(card.locator("summary")).to_contain_text("why memory ran out")
    expect(card.locator(".figures")).to_contain_text(f"largest batch that should fit {finding['largest_batch']}")
    expect(card.locator(".figures .size")).to_have_attribute("title", f"{finding['needs_bytes']:,} bytes")
    assert len(finding["remedies"]) > 1
    for remedy in finding["remedies"]:
        expect(card).to_contain_text(remedy["text"].replace("`", ""))


def test_a_job_that_was_left_running_has_not_ended(work, show):
    with running(work, "import time\nprint('ready', flush=True)\nwhile True: time.sleep(0.05)") as target:
        attach(work, target.pid, 0.5)
    page = show("report", "run.memwhy")
    expect(page.locator(".run")).to_contain_text("and left running")
    expect(page.locator("main")).not_to_contain_text("unfinished")
    expect(page.locator(".flag.death")).to_have_count(0)


def test_a_page_that_was_cut_short_says_so(work, browser, show):
    expect(show("report", OUT_OF_MEMORY).locator("#unloaded")).to_have_count(0)
    whole, cut = (work.folder / "page.html").read_bytes(), work.folder / "cut.html"
    with browser.new_page() as page:
        for place in [b"<style>", b'id="job">', b"<script>"]:
            cut.write_bytes(whole[: whole.index(place) + 200])
            page.goto(cut.as_uri())
            expect(page.locator("#unloaded")).to_contain_text("the file was cut short")
        expect(page.locator("#unloaded")).to_have_css("opacity", "1")
