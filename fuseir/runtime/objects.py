"""LLVM text to object code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from fuseir.runtime.locking import LLVM_LOCK, llvm, once
from fuseir.runtime.system import system
from fuseir.target import Target

Passes = Callable[[Any], None]  # adds passes to a module pass manager


def _promote_variables(passes: Any) -> None:
    """Generated code is already simplified and vectorised, so it skips LLVM's middle end."""
    passes.add_sroa_pass()


def inline_helpers(passes: Any) -> None:
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()


def _fold_constants(passes: Any) -> None:
    """A variant of a kernel differs in a few constants, which settle many of its branches."""
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    passes.add_global_dead_code_eliminate_pass()


def ptx(llvm_text: str, target: Target) -> str:
    return assembly(llvm_text, target, _fold_constants)


def compile_object(llvm_text: str, target: Target, passes: Passes = _promote_variables) -> bytes:
    with _prepared(llvm_text, target, passes) as module:
        return bytes(target_machine(target).emit_object(module))


def assembly(llvm_text: str, target: Target, passes: Passes = _promote_variables) -> str:
    with _prepared(llvm_text, target, passes) as module:
        return str(target_machine(target).emit_assembly(module))


@once
def _register_targets() -> None:
    llvm().initialize_all_targets()
    llvm().initialize_all_asmprinters()
    llvm().initialize_native_asmparser()


@cache
def target_machine(target: Target) -> Any:
    """LLVM contracts to FMA only where an instruction carries the `contract` flag."""
    # The older linker may put a program's code and its constants more than 2 GiB apart.
    reloc, model = ("static", "large") if target.is_x86 and not system.USES_JITLINK else ("pic", "small")
    with LLVM_LOCK:
        _register_targets()
        return (
            llvm()
            .Target.from_triple(target.triple)
            .create_target_machine(target.cpu, target.features, opt=2, reloc=reloc, codemodel=model)
        )


@cache
def _tuning() -> Any:
    return llvm().create_pipeline_tuning_options(speed_level=1)


@contextmanager
def _prepared(llvm_text: str, target: Target, add_passes: Passes) -> Iterator[Any]:
    # A context never forgets a type or a constant, so each module gets its own.
    with LLVM_LOCK, llvm().create_context() as context, llvm().parse_assembly(llvm_text, context) as module:
        machine = target_machine(target)
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        with (
            llvm().create_new_module_pass_manager() as passes,
            llvm().create_pass_builder(machine, _tuning()) as builder,
        ):
            add_passes(passes)
            passes.run(module, builder)
        yield module
