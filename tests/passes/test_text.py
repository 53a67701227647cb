"""Each file in `text/` names one behaviour of a pass: RUN gives the command, and CHECK lines its output."""

import io
import re
import shlex
from pathlib import Path

import pytest
from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options
from filecheck.parser import Parser

from fuseir.cli.main import main

FILES = sorted(Path(__file__).with_name("text").glob("*.fuse"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_output_matches_its_checks(path, capsys):
    text = path.read_text()
    command = re.match(r"// RUN: fuseir (.*) \| filecheck %s", text)[1]
    assert not main([str(path) if word == "%s" else word for word in shlex.split(command)])
    output = capsys.readouterr().out
    options = parse_argv_options(["filecheck", str(path)])
    checks = Parser.from_opts(options)
    checks.input.close()
    checks.input = io.StringIO(text)
    assert Matcher(options, FInput("output", output), checks).run() == 0, output
