"""Compiles and loads the routines for products, when a program first needs them."""

from __future__ import annotations

from functools import cache

from fuseir.codegen.cpu.products.calls import ROUTINE_NAMES
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.frame import RUNTIME_FUNCTIONS
from fuseir.ir.types import DType
from fuseir.runtime import cache as disk
from fuseir.runtime import host, objects
from fuseir.runtime.core import core
from fuseir.runtime.loader import LoadedCode
from fuseir.target import Target


def routines_for(object_code: bytes) -> dict[str, int]:
    """The addresses of those that the code calls."""
    called = {name: dtype for dtype, name in ROUTINE_NAMES.items() if name.encode() in object_code}
    return {name: _loaded(dtype, host.current_target()) for name, dtype in called.items()}


def product_text(dtype: DType, target: Target) -> str:
    from fuseir.codegen.cpu.products.shares import define_product

    define_product(module := ModuleWriter(target), dtype, ROUTINE_NAMES[dtype])
    return module.text()


@cache
def _loaded(dtype: DType, target: Target) -> int:
    name = ROUTINE_NAMES[dtype]
    key = (name, repr(target))
    if (object_code := disk.load(key)) is None:
        object_code = objects.compile_object(product_text(dtype, target), target)
        disk.store(key, object_code)
    imports = {each: address for each, address in core().addresses.items() if each in RUNTIME_FUNCTIONS}
    code = LoadedCode(object_code, imports, [name], {"run": "matrix product"})
    code.keep_forever()
    return code.addresses[name]
