"""Prints the search path as `site` would set it, but runs no line of a .pth file and no `sitecustomize`."""

import sys

if sys.path[0] == "":
    del sys.path[0]

import os
import site

sites: "list[str]" = []


def add_site(folder: str, known: object = None, *_: object, **__: object) -> object:
    sites.append(folder)
    sys.path.append(folder)
    for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []:
        path = os.path.join(folder, name)
        if name.endswith(".pth") and not name.startswith(".") and os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as lines:
                entries = [os.fsdecode(line.rstrip()) for line in lines]
            sys.path.extend(os.path.join(folder, entry) for entry in entries if entry)
    return known


def existing(folders: "list[str]") -> "list[str]":
    real = [os.path.realpath(folder) for folder in folders if "\0" not in folder and os.path.isdir(folder)]
    return sorted(set(real), key=real.index)


vars(site).update(addsitedir=add_site, execsitecustomize=lambda: None, execusercustomize=lambda: None)
site.main()
sites = existing(sites)
folders = [os.path.realpath(folder) for folder in (sys.prefix, sys.base_prefix, site.USER_SITE or os.devnull)]
numbers = [str(number) for number in (sys.version_info[0], sys.version_info[1], len(sites))]
fields = ["", "memwhy", *numbers, os.path.abspath(sys.executable), *folders, *sites, *existing(sys.path)]
sys.stdout.buffer.write(b"\0".join(os.fsencode(field) for field in fields))
