"""The line that keeps: where it is known, where it is left out, and where it is shown."""

import pytest
from support import problems

START = """\
import time
def features(step):
    time.sleep(0.02)
    return bytes([1]) * (2 << 20)
"""
# The line to find is marked.
STYLES = {
    "append": """
seen = []
seen.append(None)
for step in range(60):
    value = features(step)
    seen.append(value)  # kept
""",
    "one key of several": """
history = {"small": [], "large": []}
for step in range(60):
    value = features(step)
    history["small"].append(step)
    history["large"].append(value)  # kept
""",
    "a method far from the allocation": """
class Store:
    def __init__(self):
        self.rows = {}
    def put(self, key, value):
        self.rows[key] = value  # kept
store = Store()
for step in range(60):
    value = features(step)
    store.put(step, value)
""",
    "a parameter": """
def log(rows, value):
    rows.append(value)  # kept
seen = []
for step in range(60):
    log(seen, features(step))
""",
    "a comprehension": """
def main():
    catalog = [features(step) for step in range(60)]  # kept
    for _ in range(50):
        time.sleep(0.02)
main()
""",
    "a partial": """
import functools
callbacks = []
for step in range(60):
    value = features(step)
    callbacks += [functools.partial(print, value)]  # kept
""",
    "two that are equally likely": """
seen = []
for step in range(60):
    value = features(step)
    if step > 1000:
        seen.append(step)
    else:
        seen.append(value)
""",
}


@pytest.mark.parametrize("style", STYLES)
def test_it_is_the_statement_that_stores_or_nothing(work, style):
    source = START + STYLES[style]
    (finding,) = work.diagnose(source)["findings"]
    marked = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# kept")]
    assert [place["line"] for place in [finding["kept_at"]] if place] == marked


def test_it_comes_before_the_allocation_with_its_callers_and_outlives_the_source(work):
    (finding,) = problems(work.diagnose(START + STYLES["a method far from the allocation"]))
    assert [place["line"] for place in finding["kept_from"]] == [14]
    text = " ".join(work.memwhy("report", "run.memwhy").stdout.split())
    assert text.index("self.rows[key] = value") < text.index("return bytes([1])")
    (work.folder / "program.py").unlink()
    assert problems(work.report())[0]["kept_at"] == finding["kept_at"]


def test_an_unknown_library_is_named_with_the_users_call(work):
    library = """
        class Client:
            def __init__(self):
                self._sent = []
            def send(self, size):
                self._sent.append(bytes([1]) * size)
    """
    work.write(library, "site-packages/telemetry/__init__.py")
    source = """
        import sys, time
        sys.path.append("site-packages")
        import telemetry
        client = telemetry.Client()
        for _ in range(60):
            client.send(2 << 20)
            time.sleep(0.02)
    """
    (finding,) = problems(work.diagnose(source))
    assert "The `telemetry` package keeps this itself for your call at program.py:6" in finding["why"]
    assert finding["kept_at"]["line"] == 6


@pytest.mark.parametrize("statement", ["print(len(encoder.encode(range(60))))", "encoder.encode(range(60))"])
def test_what_a_librarys_call_collects_and_joins_is_its_result(work, statement):
    library = """
        import time, torch
        def encode(texts, model=torch.nn.Linear(8, 1 << 19)):
            parts = []
            for _ in texts:
                with torch.no_grad():
                    parts.append(model(torch.ones(8, 8)).mean(0))
                time.sleep(0.04)
            return torch.stack(parts)
    """
    work.write(library, "site-packages/encoder/__init__.py")
    source = f"""
        import sys
        sys.path.append("site-packages")
        import encoder
        {statement}
    """
    (finding,) = (each for each in work.diagnose(source)["findings"] if each["cause"] == "growing-holder")
    assert finding["severity"] == "note"
    assert "collects the result of your call at program.py:4" in finding["why"]


def test_a_wrapper_in_a_branch_that_did_not_run_is_not_the_keeper(work):
    source = """
        import os, sys, time, numpy
        def main():
            table = numpy.ones(1)
            if "--wrap" in sys.argv:
                table = numpy.asarray(table)
            else:
                table.resize(40 << 20, refcheck=False)
            time.sleep(1)
            os._exit(0)
        main()
    """
    (note,) = work.diagnose(source)["findings"]
    assert (note["cause"], note["holder"], note["kept_at"]) == ("large-holder", "main().table", None)


def test_a_project_with_hundreds_of_calls_of_one_name_gets_its_report(work):
    steps = "".join(f"class Part{number}:\n    def step(self):\n        self.inner.step()\n" for number in range(300))
    unused = "class Unused:\n    def step(self):\n        kept.append(None)\n"
    loop = "for _ in range(40):\n    kept.append(bytes([1]) * (3 << 20))\n    time.sleep(0.02)\n"
    (finding,) = problems(work.diagnose(f"import time\nkept = []\n{loop}{unused}{steps}"))
    assert finding["kept_at"]["line"] == 4
