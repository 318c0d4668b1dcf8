"""Advice is run against the real library: by a program in tests/advice, or by a case's repaired twin."""

import re
import sys

import pytest
from expectations import CASES, has_twin
from support import HAS_GPU, TESTS, machine_lacks

ANALYSIS = TESTS.parent / "crates/memwhy-analysis/src"
PROGRAMS = sorted((TESTS / "advice").glob("of_*.py"))
# Twins that spell the advice in their own way.
BY_TWIN = {
    "MALLOC_MMAP_THRESHOLD_=65536": "malloc_retention",
    "dict(tokenizer(texts))": "encodings_kept",
    "docker run --shm-size={}g": "small_dev_shm",
    "model.share_memory()": "pretrained_per_worker",
    'np.load(path, mmap_mode="r")': "index_per_pool_worker",
    "schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1)": "profiler_unbounded",
    "torch.from_numpy(array).share_memory_()": "dataset_per_worker",
    "with nlp.memory_zone():": "spacy_vocab",
}
# These need a real or a second GPU, or a library that the tests do not have.
NOT_RUN = {
    "fp16=True",
    'precision="16-mixed"',
    "TF_FORCE_GPU_ALLOW_GROWTH=true",
    'arena_extend_strategy="kSameAsRequested"',
    'tf.config.set_visible_devices([], "GPU")',
    "use_liger_kernel=True",
}
# These name what the program does, or a way to learn more, and save nothing.
MENTIONS = {
    "--set FILE:KEY={PLACEHOLDER}",
    *[".to()", "TORCH_LOGS=recompiles", "batched=True", "dtype=object", "keep_in_memory=True", "labels()"],
    *["main().results", "memory_allocated()", "num_workers=0"],
}
BURST = """
    import time
    survivors = [bytes([1]) * 100_000 for _ in range(3000)][::100]
    time.sleep(3)
    print(open("/proc/self/statm").read().split()[1])
"""
SHAPES = """
    import torch
    layer = torch.nn.Conv2d(8, 8, 3).requires_grad_(False)
    before = int(open("/proc/self/statm").read().split()[1])
    for side in range(20, 420):
        layer(torch.ones(2, 8, 20, side))
    print(int(open("/proc/self/statm").read().split()[1]) - before)
"""
VARIABLES = {
    "MALLOC_CONF=background_thread:true,dirty_decay_ms:1000,muzzy_decay_ms:0": (BURST, "libjemalloc.so.2"),
    "TCMALLOC_AGGRESSIVE_DECOMMIT=true": (BURST, "libtcmalloc_minimal.so.4"),
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 LRU_CACHE_CAPACITY=1": (SHAPES, ""),
}


@pytest.mark.parametrize(
    "program",
    [pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem != "of_python")) for path in PROGRAMS],
)
def test_the_advice_saves_memory(work, card, program):
    if program.stem == "of_a_real_card" and not HAS_GPU:
        machine_lacks("a GPU")
    env = {"MALLOC_MMAP_THRESHOLD_": "65536", "MPLBACKEND": "agg", **(card if program.stem == "of_any_card" else {})}
    result = work.call(sys.executable, "-B", program, env=env)
    print(result.stdout)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("advice", VARIABLES)
def test_the_variable_saves_memory(work, advice):
    source, allocator = VARIABLES[advice]
    before, after = (
        int(work.call("env", f"LD_PRELOAD={allocator}", *words, sys.executable, work.write(source)).stdout)
        for words in ([], advice.split())
    )
    assert after < before * 2 / 3


@pytest.mark.parametrize(("length", "count", "is_advised"), [(8, 6_000_000, True), (100_000, 3200, False)])
def test_an_array_is_advised_only_for_objects_that_are_mostly_overhead(work, length, count, is_advised):
    source = f"""
        import time
        text = ("x" * {length} + " ") * {count}
        words = text.split()
        del text
        time.sleep(1)
    """
    findings = work.diagnose(source)["findings"]
    (fix,) = (each["fix"] for each in findings if each["cause"] == "large-holder")
    assert ("NumPy array" in fix) == is_advised


def snippets():
    """The calls and settings in the text of findings."""
    for path in ANALYSIS.rglob("*.rs"):
        text = re.sub(r'page: "\\\n.*?\n",|//[^\n]*|\\\n\s*', "", path.read_text(), flags=re.S).replace('\\"', '"')
        yield from (snippet for snippet in re.findall(r"`([^`\n]+)`", text) if re.search(r"[(=]", snippet))


def test_no_snippet_goes_untested():
    files = [*PROGRAMS, *(TESTS / "cases").glob("*.*"), *(TESTS / "ranks").glob("*.py")]
    files += [TESTS / f"test_{name}.py" for name in ("notebook", "ranks", "cards")]
    tested = re.sub(r'\s|"', "", "".join(path.read_text() for path in files))

    def is_tested(snippet):
        pieces = re.split(r"\{\w*\}|\.\.\.|@", snippet)
        return all(re.sub(r'\s|"|(?<=\{)\{|(?<=\})\}', "", piece) in tested for piece in pieces)

    assert {snippet for snippet in snippets() if not is_tested(snippet)} - MENTIONS == {*BY_TWIN, *VARIABLES, *NOT_RUN}
    assert all(has_twin(CASES[name]) for name in BY_TWIN.values())
