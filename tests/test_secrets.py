"""No secret reaches a recording or a report, whatever it is called."""

from support import problems

MARK = "Zq9X"
FLAGS = [
    *("--data", f"https://a.example/c?sv=2020&sig={MARK}", "--hook", f"https://hooks.example/T0/{MARK}", "-p", MARK),
    *(
        "--hub",
        f"hf_{MARK}notarealkeynotarealkey",
        "--header",
        f"Bearer {MARK}",
        "--user",
        f"me:{MARK}",
        f"--pw={MARK}",
    ),
    *("--max-tokens", "512"),
]
PROGRAM = f"""
    import time, memwhy
    memwhy.mark("fetched https://a.example/c?sig={MARK}")
    pools = {{"postgres://u:{MARK.replace("9", "")}@db/prod": [], "size": 1}}
    def fetch(url, token):
        return url.encode() * 60_000
    for _ in range(60):
        next(iter(pools.values())).append(fetch("https://b.example/x?signed={MARK}", token="{MARK}") + b"{MARK[0]}")
        time.sleep(0.02)
"""


def test_flags_variables_keys_marks_and_source_lose_their_secrets(work):
    assert work.run(work.write(PROGRAM), *FLAGS, env={"PYTORCH_CKPT": f"s3://b/x?sig={MARK}"}).returncode == 0
    dump, why, verdict = (work.memwhy(verb, "run.memwhy").stdout for verb in ("dump", "why", "report"))
    assert "Zq" not in dump + why + verdict
    assert '"512"' in dump
    assert 'fetch("https://b.example/<removed>", token="<removed>")' in verdict
    assert [each["holder"] for each in problems(work.report())] == ["pools[*][*]"]
