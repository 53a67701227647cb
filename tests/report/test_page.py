import base64
import hashlib
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import fuseir

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MARKUP = "</div></script><img src=x onerror=alert(1)> $style &amp;"
TEXT = f"""func @f(%x: f32[9, 128], %w: f32[128, 128]) {{
  %t = exp %x // {MARKUP}
  %p = matmul %t, %w
  %y = sqrt %p
  return %y
}}"""
PROBE = """
const texts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent);
document.querySelector("#source [data-line$=':4']").click();
const seen = {
  source: texts("#source [data-line]"), images: document.images.length, kernels: texts(".box[data-kernel]"),
  node: texts(".node.chosen text"), fused: texts("#fused .chosen"), asm: texts("#asm .related"),
};
document.querySelector("[data-stage=llvm]").click();
seen.shown = [...document.querySelectorAll(".code")].filter((pane) => pane.offsetHeight).map((pane) => pane.id);
document.body.textContent = JSON.stringify(seen);
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "<b>&.fuse"
    path.write_text(TEXT)
    return fuseir.explain(path, np.ones((9, 128), "f4"), np.ones((128, 128), "f4"))


def test_the_page_is_self_contained_and_escapes_the_source(report):
    page = report.to_html()
    assert html.escape(MARKUP) in page
    assert not re.search(r"<img|<b>&|<link|https?://|url\(", page)


def test_a_notebook_gets_the_page_in_a_frame(report):
    assert (
        html.unescape(re.fullmatch(r'<iframe .*? srcdoc="([^"]*)"></iframe>', report._repr_html_())[1])
        == report.to_html()
    )


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_click_on_a_source_line_finds_it_everywhere(report, tmp_path):
    digest = base64.b64encode(hashlib.sha256(PROBE.encode()).digest()).decode()
    page = report.to_html().replace("script-src", f"script-src 'sha256-{digest}'", 1)
    (tmp_path / "page.html").write_text(page.replace("</body>", f"<script>{PROBE}</script></body>"), encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    command = [
        CHROMIUM,
        *(f"--{flag}" for flag in flags.split()),
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    done = subprocess.run([*command, "--dump-dom", (tmp_path / "page.html").as_uri()], capture_output=True, timeout=120)
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout.decode(), re.DOTALL)[1]))
    assert (seen["images"], seen["source"][0].endswith(MARKUP)) == (0, True)
    assert seen["kernels"] == ["kernel 1", "kernel 2"]
    assert seen["node"] == ["sqrt", "f32[9, 128]"]
    assert any("sqrt" in line for line in seen["fused"])
    assert any("sqrt" in line for line in seen["asm"])
    assert seen["shown"] == ["source", "fused", "llvm"]
