import io
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fuseir.cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds a copy of the examples."""
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("fuseir.cli.timing.BUDGET", 0.01)

    def run(*argv, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        try:
            code = main(argv)
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        assert code == status, err
        assert "Traceback" not in err
        assert "\x1b" not in out
        return SimpleNamespace(out=out, err=err)

    return run
