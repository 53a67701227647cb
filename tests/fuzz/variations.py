"""Patches under which the fuzzer reaches more of the compiler, or reaches it sooner."""

import functools
import re
from contextlib import contextmanager
from unittest import mock

from fuseir.codegen.cpu import launches, nests
from fuseir.runtime import objects
from fuseir.runtime.locking import llvm
from fuseir.target import Target

_FLOAT_LOAD = re.compile(r"load (float|double),")


@contextmanager
def unoptimised():
    """LLVM then takes a fifth of the time."""
    compile_object = objects.compile_object

    @functools.cache
    def target_machine(target):
        settings = {"opt": 0, "reloc": "pic", "codemodel": "small"}
        return llvm().Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, **settings)

    def compile_safely(text, *rest):
        # The quick instruction selector folds the load of one float into a blend, which reads four.
        return compile_object(_FLOAT_LOAD.sub(r"load volatile \1,", text), *rest)

    with mock.patch.multiple(objects, compile_object=compile_safely, target_machine=target_machine):
        yield


@contextmanager
def as_if_large():
    """Small arrays take the paths of large ones: threads, streaming stores, polls, and scratch on the heap."""
    with (
        mock.patch.multiple(launches, _WORK_FOR_THREADS=16, _WORK_FOR_CHUNK=4, _STREAM_BYTES=256),
        mock.patch.multiple(nests, _STACK_SCRATCH_BYTES=256, _ELEMENTS_BETWEEN_POLLS=64),
    ):
        yield


def widest_vectors():
    """Loops have the widths of AVX-512 on any CPU, and LLVM splits the vectors."""
    return mock.patch.object(Target, "vector_bytes", 64)
