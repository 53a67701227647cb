"""Runs the manual.

A page's `python` blocks run in order as one script. A block that starts with `# name.py` or
`// name.fuse` is also saved under that name. `mlir` blocks parse. In a `console` block each `$` line
runs, and the lines under it are its output, where `...` stands for any text.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fuseir

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NOT_RUN = {"text", "sh", "llvm", "diff"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run(command, folder):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    return subprocess.run(command, shell=True, cwd=folder, env=environment, **streams)


def check_console(block, folder):
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        done = run(command, folder)
        assert (done.returncode != 0) == ("error:" in expected), f"{command}\n{done.stdout}"
        # Rules in tables are as wide as their figures, which differ between machines.
        want, got = (re.sub("[─-]{4,}", "", text) for text in (expected or "...", done.stdout))
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(want, got, flags), f"{command}\n{done.stdout}"


@each_page
def test_code_blocks(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    assert {language for language, _ in blocks} <= {"python", "mlir", "console", *NOT_RUN}
    for language, code in blocks:
        if named := re.match(r"(?:#|//) (\w+\.(?:py|fuse))\n", code):
            (tmp_path / named[1]).write_text(code, encoding="utf-8")
        if language == "mlir":
            fuseir.parse(code)
    if script := "\n".join(code for language, code in blocks if language == "python"):
        (tmp_path / "page.py").write_text(script, encoding="utf-8")
        done = run("python page.py", tmp_path)
        assert done.returncode == 0, done.stdout
    for language, code in blocks:
        if language == "console":
            check_console(code, tmp_path)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_api_page_covers_every_export():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in fuseir.__all__ if not re.search(rf"`(fuseir\.)?{name}\b", page)] == []


def test_the_op_reference_is_current():
    generated = run("python -X utf8 scripts/op_reference.py", ROOT).stdout
    assert generated == (ROOT / "docs/ops.md").read_text(encoding="utf-8"), "run `make docs`"
