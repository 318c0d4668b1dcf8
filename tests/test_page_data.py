"""What `--html` writes, and where. These need no browser."""

import os
import shutil

import pytest
from browser import data_of
from support import MIB, TESTS

RECORDINGS = TESTS / "recordings"
OUT_OF_MEMORY = RECORDINGS / "cuda_out_of_memory.memwhy"


def write_page(work, *files):
    result = work.memwhy("report", *files, "--html", "page.html")
    assert (result.returncode, result.stderr) == (0, "")
    return data_of(work.folder / "page.html")


def test_every_stack_adds_up_and_agrees_with_the_report(work):
    for file in [*RECORDINGS.glob("*.memwhy"), *TESTS.glob("snapshots/*.gz")]:
        data = write_page(work, file)
        for index, process in enumerate(work.report(file)["processes"]):
            devices = {each["device"]: each for each in data[f"process-{index}"]["devices"]}
            for ledger in (ledger for ledger in process["ledgers"] if ledger["moment"] == "last"):
                shown = [column["total"] for column in devices[ledger["device"]]["columns"] if column["is_last"]]
                assert shown == [ledger["total_bytes"]], file
            for device in devices.values():
                assert all(sum(row["bytes"] for row in each["rows"]) == each["total"] for each in device["columns"])
                curve = device["allocated"] or {"lowest": [], "highest": [], "lines": []}
                levels = zip(
                    curve["lowest"], curve["highest"], *(line["bytes"] for line in curve["lines"]), strict=True
                )
                assert all(sum(lines) <= lowest <= highest for lowest, highest, *lines in levels), file


def test_the_holders_on_a_gpu_are_no_more_than_its_ledger_has(work):
    (gpu, _) = write_page(work, OUT_OF_MEMORY)["process-0"]["devices"]
    (walk,) = (walk for walk in gpu["walks"] if walk["is_main"])
    (column,) = (column for column in gpu["columns"] if column["seconds"] == walk["seconds"])
    held = sum(holder["bytes"] for holder in walk["holders"] if holder["parent"] is None)
    allocated = sum(row["bytes"] for row in column["rows"] if row["kind"] in ("tensors", "workspaces", "foreign"))
    assert 1900 * MIB < held <= allocated


def test_the_lines_at_a_heap_walk_include_sites_too_small_for_it_to_name(work):
    (ram,) = write_page(work, RECORDINGS / "cpu/one_rank_leaks.memwhy")["process-1"]["devices"]
    curve = ram["allocated"]
    (imports,) = (index for index, line in enumerate(curve["lines"]) if line["name"] == "imports")
    assert len(curve["at_walks"]) == len(ram["walks"])
    for _, by_line in curve["at_walks"]:
        assert by_line[imports] == pytest.approx(max(curve["lines"][imports]["bytes"]), rel=0.05)


def test_no_two_boxes_of_unheld_blocks_share_a_name(work):
    for file in RECORDINGS.glob("gpu/cuda_*.memwhy"):
        for walk in (walk for device in write_page(work, file)["process-0"]["devices"] for walk in device["walks"]):
            names = [(holder["parent"], holder["step"]) for holder in walk["holders"] if holder["kind"] == "unheld"]
            assert len(names) == len(set(names)), file


def test_a_line_of_source_is_left_out_once_its_file_has_changed(work):
    source = "import time\nkept = bytearray(b'x') * (80 << 20)\ntime.sleep(0.3)\n"
    assert work.run(work.write(source)).returncode == 0

    def line_two():
        (place,) = (place for place in write_page(work, "run.memwhy")["job"]["places"] if place["line"] == 2)
        return place["source"], place["has_changed"]

    assert line_two() == ("kept = bytearray(b'x') * (80 << 20)", False)
    work.write("\n" + source.replace("import time", "import time\npassword = 'now on line two'"))
    assert line_two() == (None, True)


@pytest.mark.parametrize(
    "command",
    [
        ["report", "input.gz", "--html"],
        ["diff", OUT_OF_MEMORY, "input.gz", "--html"],
        ["export", "input.gz", "--format", "perfetto", "-o"],
    ],
)
def test_neither_an_input_nor_a_recording_is_overwritten(work, command):
    shutil.copy(TESTS / "snapshots/leak.pickle.gz", work.folder / "input.gz")
    shutil.copy(OUT_OF_MEMORY, work.folder / "recording.html")
    os.link(work.folder / "input.gz", work.folder / "link.html")
    for name in ["input.gz", "link.html", "recording.html"]:
        before = (work.folder / name).read_bytes()
        result = work.memwhy(*command, name)
        assert (result.returncode, result.stderr) == (
            2,
            f"memwhy: {name} would be lost; give {command[-1]} another name\n",
        )
        assert (work.folder / name).read_bytes() == before
    result = work.memwhy(*command, "nowhere/out")
    assert result.returncode == 2
    assert "its folder does not exist" in result.stderr


def test_a_page_can_go_to_a_pipe(work):
    assert work.memwhy("report", OUT_OF_MEMORY, "--html", "/dev/stdout").stdout.startswith("<!doctype html>")
