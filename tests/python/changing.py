"""Runs a small script twice, with `jit` and without, and compares what each of its calls gives.

A script defines `f`, and calls `see(*args)` as often as it likes, with any changes in between. It may call
`note(value)` to have anything else compared, such as a log of the hooks that ran.
"""

import linecache
import textwrap
import warnings

import fuseir
from tests.python.support import assert_same

PRELUDE = """\
import abc, builtins, collections, contextlib, dataclasses, enum, functools, inspect, math, numbers, operator
import sys, threading, types, typing, weakref
import numpy as np
X = np.array([1.25, 0.75, 0.5, 2.0])
log = []
"""


def scripts(text):
    """Each script follows a line `## name`, or `## name (break)` if some of it has to run in Python."""
    parts = (part.partition("\n") for part in textwrap.dedent(text).split("\n## ")[1:])
    return {name: source for name, _, source in parts}


def outcomes(source, decorate):
    seen, decorated = [], {}

    def see(*args, **kwargs):
        function = namespace["f"]
        if function not in decorated:
            decorated[function] = decorate(function)
        try:
            seen.append(decorated[function](*args, **kwargs))
        except fuseir.UnsupportedError:
            raise
        except Exception as error:
            seen.append(f"raises {next(c.__name__ for c in type(error).__mro__ if c.__module__ != 'fuseir.errors')}")

    file, text = f"<script {hash(source)}>", PRELUDE + source
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    namespace = {"__name__": __name__, "see": see, "note": seen.append}
    exec(compile(text, file, "exec", dont_inherit=True), namespace)
    return seen


def check(name, source):
    want = outcomes(source, lambda function: function)
    with warnings.catch_warnings(record=True, action="always") as caught:
        got = outcomes(source, fuseir.jit(strict=not name.endswith("(break)")))
    assert want and not [each for each in caught if "fault in the compiler" in str(each.message)]
    assert_same(got, want)
