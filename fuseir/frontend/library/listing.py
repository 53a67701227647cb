"""Writes docs/supported.md from the library's tables: `python -m fuseir.frontend.library.listing`."""

from __future__ import annotations

import textwrap

from fuseir.frontend.library import tables

_INTRODUCTION = """\
# Supported functions

`jit` compiles calls to the functions below, under any of their aliases (`np.abs`, `np.concat`).
Any other call, or an argument that a function does not support, is a break: it runs in Python, and
`explain` names it. No argument is ever ignored.

Indexing takes slices, integers, `None`, `...`, integer arrays and boolean masks, for reading and
for assignment. Arithmetic, reductions and assignment on `x[mask]` fuse with the work around them.
Any other use of it, like `nonzero`, `unique` and `bincount`, gives an array whose length depends on
the data. That compiles too, but it ends a kernel.

Only the last section, large matrix products and the rarest of Python's `math` (`gamma`, `fsum`,
`comb`) leave the compiled loops.

## Where compiled code differs

- A Python int has 64 bits, and a result past them raises `OverflowError`. A step of at most 256 on
  an int that depends on the data is not checked.
- `**` on Python numbers that depend on the data raises `ValueError` where Python would change the
  result's type: for a root of a negative float, and for a negative power of an int.
- A result that is a gapless view of an array made inside the function owns its memory, so the rest
  of that array cannot be reached through `.base`.
- A function that needs the value of a Python number, such as `math.factorial` or the `q` of
  `np.percentile`, compiles again for each value.

`python -m fuseir.frontend.library.listing > docs/supported.md` writes this page.
"""
_PREFIXES = {"numpy.": "np.", "builtins.": "", "number.": "float."}


def _shown(name: str) -> str:
    prefix = next((prefix for prefix in _PREFIXES if name.startswith(prefix)), None)
    return name if prefix is None else _PREFIXES[prefix] + name.removeprefix(prefix)


def page() -> str:
    sections = [_INTRODUCTION]
    for table in tables():
        names = ", ".join(f"`{name}`" for name in sorted(map(_shown, table.entries)))
        sections.append(f"## {table.title}\n\n{textwrap.fill(names, 100)}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    print(page(), end="")
