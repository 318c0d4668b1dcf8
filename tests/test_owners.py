"""Whose fault it is: an installed package's name, its version and its own line, and advice that its caller can take."""

import json
import shutil

import pytest
from support import problems

START = """\
import sys, time
sys.path.append("site-packages")
"""
LOOP = """
for step in range(40):
    {statement}  # called
    time.sleep(0.02)
"""
BLOCK = "bytes([1]) * (3 << 20)"
# The library, the program's set-up, and its statement in the loop. The library's line to find is marked.
LEAKS = {
    "an attribute": (
        """
        class Client:
            def __init__(self):
                self._sent = []
            def send(self, data):
                self._sent.append(data)  # stores
        """,
        "client = wire.Client()",
        f"client.send({BLOCK})",
    ),
    "a base of the user's class": (
        """
        class Client:
            def __init__(self):
                self._sent = {}
            def send(self, key, data):
                self._sent[key] = data  # stores
        """,
        "class Mine(wire.Client): pass\nclient = Mine()",
        f"client.send(step, {BLOCK})",
    ),
    "state that all instances share": (
        """
        class State:
            _shared = {}
            def __init__(self):
                self.__dict__ = self._shared
                if not self._shared:
                    self.references = []
            def add(self, data):
                self.references.append(data)  # stores
        """,
        "",
        f"wire.State().add({BLOCK})",
    ),
    "a global": (
        """
        _registry = []
        def register(data):
            _registry.append(data)  # stores
        """,
        "",
        f"wire.register({BLOCK})",
    ),
    "a closure": (
        """
        def recorder():
            seen = []
            def record(data):
                seen.append(data)  # stores
            return record
        """,
        "record = wire.recorder()",
        f"record({BLOCK})",
    ),
    "a closure that calls itself": (
        """
        class Table:
            def total(self, data):
                def visit(depth):  # stores
                    return visit(depth - 1) if depth else len(data)
                return visit(1)
        """,
        "import gc\ngc.disable()",
        f"wire.Table().total({BLOCK})",
    ),
    "a cycle of objects": (
        """
        class Timer:
            def __init__(self, request):
                self.request = request  # stores
        class Request:
            def __init__(self, data):
                self.data, self.timer = data, Timer(self)
        """,
        "import gc\ngc.disable()",
        f"wire.Request({BLOCK})",
    ),
}


def install(work, source, version="1.2.0", name="Wire_Protocol", file="wire/__init__.py"):
    """The distribution's name is not its module's. Gives the marked line."""
    for old in work.folder.glob(f"site-packages/{name}-*"):
        shutil.rmtree(old)
    work.write(source, f"site-packages/{file}")
    metadata = f"site-packages/{name}-{version}.dist-info"
    work.write(f"Name: {name}\nVersion: {version}\n", f"{metadata}/METADATA")
    work.write(f"{file},,\n", f"{metadata}/RECORD")
    lines = (work.folder / "site-packages" / file).read_text().splitlines()
    return next((number for number, line in enumerate(lines, 1) if "# stores" in line), None)


def program(setup, statement):
    return f"{START}import wire\n{setup}{LOOP.format(statement=statement)}"


@pytest.mark.parametrize("style", LEAKS)
def test_a_librarys_leak_has_its_owner_and_its_line_even_once_it_is_uninstalled(work, style):
    library, setup, statement = LEAKS[style]
    line = install(work, library)
    (finding,) = problems(work.diagnose(program(setup, statement)))
    assert finding["owner"] == {"package": "wire-protocol", "version": "1.2.0"}
    assert finding["library_at"]["file"].endswith("/site-packages/wire/__init__.py")
    assert finding["library_at"]["line"] == line
    assert "another release" in finding["fix"]
    assert not any(word in finding["fix"].lower() for word in ("clear", "weakref", "del "))
    assert all(fact in finding["upstream"] for fact in ("wire-protocol 1.2.0", "Python 3.", f"__init__.py:{line}"))

    shown = " ".join(work.memwhy("report", "run.memwhy").stdout.split())
    assert f"owner wire-protocol 1.2.0, at wire/__init__.py:{line}" in shown
    shutil.rmtree(work.folder / "site-packages")
    assert problems(work.report()) == [finding]


def test_objects_that_the_user_keeps_and_a_library_fills_are_the_users_to_let_go_of(work):
    install(work, f"class Scan:\n    def mean(self):\n        self._voxels = {BLOCK}\n        return 1")
    (finding,) = problems(work.diagnose(program("scans = [wire.Scan() for _ in range(40)]", "scans[step].mean()")))
    assert (finding["owner"]["package"], finding["upstream"]) == ("wire-protocol", None)
    assert "keeping in `scans` only" in finding["fix"]


@pytest.mark.parametrize(
    ("setup", "statement"),
    [
        ("kept = []", "kept.append(wire.Reply())"),
        ("reply = wire.Reply()\nreply.history = []", f"reply.history.append({BLOCK})"),
        ("reply = wire.Reply()", "reply = wire.join(reply, wire.Reply())"),
        ("import gc\ngc.disable()\ndef ask(reply): reply.then(lambda: reply)", "ask(wire.Reply())"),
        ("import gc\ngc.disable()", "reply = wire.Reply(); reply.itself = reply"),
    ],
)
def test_what_the_user_keeps_has_no_owner_though_a_library_made_it(work, setup, statement):
    library = f"""
        class Reply:
            def __init__(self):
                self.parts = [{BLOCK}]
            def then(self, callback):
                self.callback = callback
        def join(first, second):
            second.parts = first.parts + second.parts
            return second
    """
    install(work, library)
    (finding,) = problems(work.diagnose(program(setup, statement)))
    assert (finding["owner"], finding["library_at"], finding["upstream"]) == (None, None, None)


def test_packages_that_share_a_folder_are_told_apart(work):
    install(work, "", name="cloud_auth", file="cloud/auth/__init__.py")
    install(work, LEAKS["a global"][0], name="cloud_logs", file="cloud/logs/__init__.py")
    source = f"{START}from cloud import auth, logs{LOOP.format(statement=f'logs.register({BLOCK})')}"
    assert problems(work.diagnose(source))[0]["owner"]["package"] == "cloud-logs"


def test_the_users_closure_is_named_with_its_class_and_function(work):
    source = f"""
        import gc, time
        gc.disable()
        class Tree:
            def depth(self, data):
                def visit(level):
                    return visit(level - 1) if level else len(data)
                return visit(1)
        for step in range(40):
            Tree().depth({BLOCK})
            time.sleep(0.02)
    """
    (finding,) = problems(work.diagnose(source))
    assert finding["holder"] == "Tree.depth.<locals>.visit.<closure>.visit -> visit"
    assert (finding["kept_at"]["line"], finding["owner"]) == (5, None)
    assert "`del visit`" in finding["fix"]


COUNTING = """
    import time, numpy
    def _count(size):
        counts = numpy.ones(size, "uint8")  # stores
        time.sleep(0.5)
        return int(counts[0])
    def score():
        return _count({size})
"""
SCORING = f"""{START}import wire
time.sleep(0.3)
print(wire.score())
for _ in range(20):
    block = {BLOCK}
    time.sleep(0.03)
"""


def test_a_peak_that_a_library_makes_is_its_own_and_diff_blames_its_upgrade(work):
    install(work, "", name="unrelated", file="unrelated.py")
    install(work, COUNTING.format(size=1 << 20), "1.1.0")
    assert work.diagnose(SCORING)["findings"] == []
    (work.folder / "run.memwhy").rename(work.folder / "before.memwhy")

    install(work, "", "9.0", name="unrelated", file="unrelated.py")
    line = install(work, COUNTING.format(size=400 << 20))
    (finding,) = (each for each in work.diagnose(SCORING)["findings"] if each["cause"] == "peak")
    assert finding["owner"] == {"package": "wire-protocol", "version": "1.2.0"}
    assert (finding["library_at"]["line"], finding["library_at"]["function"]) == (line, "_count")
    assert [call["function"] for call in finding["library_from"]] == ["score"]

    culprit = json.loads(work.memwhy("diff", "before.memwhy", "run.memwhy", "--json").stdout)["environment"][0]
    assert (culprit["name"], culprit["before"], culprit["after"]) == ("wire-protocol", "1.1.0", "1.2.0")
    assert culprit["explains_bytes"] > 350 << 20


def test_under_a_trainer_the_line_inside_is_shown(work):
    library = f"""
        def train(callback):
            callback({BLOCK})  # stores
    """
    line = install(work, library, file="wire/trainer.py")
    source = f"{START}from wire import trainer\nseen = []{LOOP.format(statement='trainer.train(seen.append)')}"
    (finding,) = problems(work.diagnose(source))
    assert {"label": "inside", "text": f"allocated at wire/trainer.py:{line}, in train()"} in finding["evidence"]
    assert finding["owner"] is None


def test_a_package_that_pip_put_beside_the_users_files_is_not_the_users(work):
    work.write("sent = []\ndef send(size):\n    sent.append(bytes([1]) * size)\n", "vendor/wire/__init__.py")
    work.write("wire/__init__.py,,\n", "vendor/wire-1.0.dist-info/RECORD")
    work.write("import wire\ndef report():\n    wire.send(3 << 20)\n", "vendor/mine.py")
    source = "import time, mine" + LOOP.format(statement="mine.report()")
    (finding,) = problems(work.diagnose(source, env={"PYTHONPATH": "vendor"}))
    assert (finding["allocated_at"]["file"], finding["allocated_at"]["line"]) == (
        str(work.folder / "vendor/mine.py"),
        3,
    )
