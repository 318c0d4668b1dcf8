"""Rules of the source tree that no compiler checks."""

import json
import re

import pytest
import tomli
from support import TESTS

ROOT = TESTS.parent
LAYERS = {
    "memwhy-probe": ["platform", "layout", "tracking", "devices", "hooks", "look", "observer", "api"],
    "memwhy-analysis": [
        "names",
        "evidence",
        "libraries",
        "growth",
        "attribution",
        "step",
        "rules",
        "accounting",
        "views",
    ],
}


@pytest.mark.parametrize("crate", LAYERS)
def test_each_layer_uses_only_those_above_it(crate):
    layers, source = LAYERS[crate], ROOT / "crates" / crate / "src"
    assert sorted(path.name for path in source.iterdir() if path.is_dir()) == sorted(layers)
    for depth, layer in enumerate(layers):
        for path in (source / layer).rglob("*.rs"):
            imported = " ".join(re.findall(r"\bcrate::(\w+|\{[^;]*)", path.read_text()))
            assert set(re.findall(r"(?<!::)\b\w+", imported)).isdisjoint(layers[depth + 1 :]), path


def test_no_rule_picks_a_holder_by_a_share_of_its_own():
    rules = (ROOT / "crates/memwhy-analysis/src/rules").rglob("*.rs")
    assert [path.name for path in rules if ".descent(" in path.read_text()] == []


def test_the_lock_has_no_address_but_cargos_name_for_its_registry():
    text = (ROOT / "Cargo.lock").read_text()
    standard = "registry+https://github.com/rust-lang/crates.io-index"
    assert {package.get("source") for package in tomli.loads(text)["package"]} == {None, standard}
    assert "://" not in text.replace(standard, "")


def test_the_pages_packages_are_all_pinned_and_have_no_address():
    text = (ROOT / "web/package-lock.json").read_text()
    # npm also copies in links for funding. Delete those.
    assert re.findall(r'.*(?:://|"resolved").*', text) == []
    assert "://" not in (ROOT / "web/.npmrc").read_text()
    locked, wanted = json.loads(text)["packages"], json.loads((ROOT / "web/package.json").read_text())
    del locked[""]
    for name, version in (wanted["dependencies"] | wanted["devDependencies"]).items():
        assert locked[f"node_modules/{name}"]["version"] == version
    for name, package in locked.items():
        assert package["integrity"].startswith("sha512-"), name
        assert {f"node_modules/{other}" for other in package.get("dependencies", [])} <= set(locked), name
