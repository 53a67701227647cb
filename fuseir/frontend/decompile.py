from types import CodeType
from typing import Any


def decompile(code: CodeType) -> list[Any]:
    return []
