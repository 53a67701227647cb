"""Compiles and loads the LLVM text in this folder. In that text, `$name` stands for one of `_constants()`."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

from fuseir.ir.convention import Holder, Packing
from fuseir.ir.frame import DTYPE_CODES, FRESH_ZERO_BYTES, Status
from fuseir.runtime import cache
from fuseir.runtime.host import host_target
from fuseir.runtime.limits import MOST_THREADS
from fuseir.runtime.loader import LoadedCode
from fuseir.runtime.objects import compile_object, inline_helpers
from fuseir.runtime.records import ARRAY_FLAGS, FALLBACK_ROUTINE, RECORDS, TUPLE_ITEMS
from fuseir.runtime.system import system
from fuseir.target import Target

_EXPORT = re.compile(r"^(?:define \w+ )?@(fuseir_\w+)", re.MULTILINE)
_CONSTANT = re.compile(r"\$([\w.]*\w)")


class NativePart:
    """Some files of LLVM text, loaded for good. Whatever they name `fuseir_*` is exported."""

    def __init__(self, files: Sequence[str], imports: Mapping[str, int]) -> None:
        target = host_target()
        text = source(files, target)
        key = (text, repr(target))
        if (object_code := cache.load(key)) is None:
            object_code = compile_text(text, target)
            cache.store(key, object_code)
        code = LoadedCode(object_code, imports, _EXPORT.findall(text))
        code.keep_forever()  # arrays and threads that use it may outlive the interpreter's modules
        self.addresses = code.addresses

    def function(self, name: str, returns: Any = None, *params: Any) -> Any:
        """It runs with the GIL held, and raises any Python exception that it sets."""
        return ctypes.PYFUNCTYPE(returns, *params)(self.addresses[name])

    def word(self, name: str) -> ctypes.c_int64:
        return ctypes.c_int64.from_address(self.addresses[name])


def source(files: Sequence[str], target: Target) -> str:
    folder, constants = Path(__file__).parent, _constants(target)
    names = ("prelude", system.NATIVE_FILE, *files)
    text = "\n".join((folder / f"{name}.ll").read_text(encoding="ascii") for name in names)
    return _CONSTANT.sub(lambda found: str(constants[found[1]]), text)


def compile_text(text: str, target: Target) -> bytes:
    return compile_object(text, target, inline_helpers)


def code_of(member: Enum) -> int:
    return list(type(member)).index(member)


def _constants(target: Target) -> dict[str, int | str]:
    return {
        **{f"{name}.{field}": at for name, record in RECORDS.items() for field, at in record.places().items()},
        **{member.name: code_of(member) for member in (*Holder, *Packing)},
        **{status.name: status.value for status in Status},
        **{dtype.name: code for dtype, code in DTYPE_CODES.items()},
        **ARRAY_FLAGS,
        "TUPLE_ITEMS": TUPLE_ITEMS,
        "FRESH_ZERO_BYTES": FRESH_ZERO_BYTES,
        "MOST_THREADS": MOST_THREADS,
        "FALLBACK_ROUTINE": FALLBACK_ROUTINE,
        **system.NATIVE_CONSTANTS,
        "PAUSE": "@llvm.x86.sse2.pause()" if target.is_x86 else "@llvm.aarch64.hint(i32 1)",
    }
