import re
from dataclasses import replace
from pathlib import Path

import pytest

from fuseir.errors import FuseIRError
from fuseir.runtime import host, native, objects
from fuseir.runtime.blas import PRODUCT_FILES, SOLVER_FILES
from fuseir.runtime.core import CORE_FILES
from fuseir.runtime.entry import ENTRY_FILES

MULTIPLY_ADD = """
define float @f(float %a, float %b) {
  %variable = alloca float
  %product = fmul float %a, %b
  store float %product, ptr %variable
  %loaded = load float, ptr %variable
  %sum = fadd float %loaded, %b
  ret float %sum
}
"""


def test_named_targets_have_their_vector_widths():
    assert [host.named_target(name).vector_bytes for name in host.TARGET_NAMES] == [16, 32, 64, 16]


def test_the_environment_narrows_the_target(monkeypatch):
    monkeypatch.delenv("FUSEIR_TARGET", raising=False)
    assert host.current_target() == host.host_target()
    for name in host.TARGET_NAMES:
        monkeypatch.setenv("FUSEIR_TARGET", name)
        if host.can_run(name):
            assert host.current_target() == host.named_target(name)
        else:
            with pytest.raises(FuseIRError, match="this CPU cannot run"):
                host.current_target()
    monkeypatch.setenv("FUSEIR_TARGET", "pentium")
    with pytest.raises(FuseIRError, match=r"(?s)unknown target 'pentium'.*x86-64-v2"):
        host.current_target()


@pytest.mark.parametrize("name", host.TARGET_NAMES)
def test_nothing_is_contracted_and_variables_are_in_registers(name):
    assembly = objects.assembly(MULTIPLY_ADD, host.named_target(name))
    assert "mul" in assembly
    assert not any(word in assembly for word in ("fmadd", "rsp", "[sp"))


@pytest.mark.parametrize("files", [CORE_FILES, ENTRY_FILES, PRODUCT_FILES, SOLVER_FILES])
@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_the_runtime_compiles_for_aarch64(files, triple):
    target = replace(host.named_target("aarch64"), triple=triple)
    assert b"fuseir_" in native.compile_text(native.source(files, target), target)


def test_each_system_defines_the_same_functions():
    texts = (Path(native.__file__).with_name(f"{name}.ll").read_text() for name in ("posix", "windows"))
    posix, windows = (re.findall(r"^define internal (.*\))", text, re.MULTILINE) for text in texts)
    assert posix == windows
