"""A compiled module: checks its arguments, and keeps native code for each layout that they come in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuseir import environment, interpreter, pipeline
from fuseir.errors import DeviceError, DTypeError, FuseIRError, Location, RangeError, ShapeError
from fuseir.ir.convention import Convention, is_native, written_params
from fuseir.ir.core import Function, Value
from fuseir.ir.printer import Module
from fuseir.ops import control
from fuseir.runtime.cuda.libraries import library_of, place_of
from fuseir.runtime.cuda.resident import ResidentCall
from fuseir.text.divisors import check_divisors, guard_divisors
from fuseir.tolerance import check_against_interpreter

# Past this many layouts, arguments are copied into C order rather than compiled for.
_MAX_VARIANTS = 16
_LARGEST_HALF = 65504.0  # up to here, no float type overflows
_TAKES_PYTHON = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}


class Program:
    """Call it with one array for each parameter. One result comes bare, and several as a tuple."""

    def __init__(self, module: Module, options: pipeline.Options) -> None:
        self.module, self._options = module, options
        function = module.function
        self._arity, self._bare = len(function.params), len(function.results) == 1
        self._written = sorted(written_params(function))
        self._dense = Convention.of(function)
        self._scalars = [
            (at, param) for at, param in enumerate(function.params) if not param.shape and at not in self._written
        ]
        self._disabled, self._checked = environment.is_set("FUSEIR_DISABLE"), environment.is_set("FUSEIR_CHECK")
        self._variants: dict[Hashable, Callable[..., Any]] = {}
        self._latest = self._variant(self._dense)

    def __call__(self, *arguments: Any) -> Any:
        results = self._latest(*arguments) if len(arguments) == self._arity else NotImplemented
        if results is NotImplemented:
            results = self._call_again(list(arguments))
        return results[0] if self._bare else results

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.module, self._options)

    def __repr__(self) -> str:
        function = self.module.function
        return f"<fuseir.Program @{function.name}({', '.join(str(param.type) for param in function.params)})>"

    def _call_again(self, arguments: list[Any]) -> Any:
        """Try the cheap remedies before looking at each argument."""
        if any(map(library_of, arguments)):
            return self._call_on_gpu(arguments)
        if len(arguments) == self._arity:
            for at, param in self._scalars:
                if (
                    param.type.dtype.kind == "f"
                    and type(arguments[at]) is float
                    and abs(arguments[at]) <= _LARGEST_HALF
                ):
                    arguments[at] = np.array(arguments[at], param.type.dtype.numpy)
            for call in list(self._variants.values()):
                if (results := call(*arguments)) is not NotImplemented:
                    self._latest = call
                    return results
        return self._call_checked(checked_arguments(self.module, arguments))

    def _call_checked(self, arguments: list[Any]) -> Any:
        _check_assumptions(self.module.function, arguments)
        usable = [readable(each) for each in arguments]
        results = self._run(self._variant(Convention.of(self.module.function, usable)), usable, arguments)
        if results is NotImplemented:
            # A written argument overlaps another, or there is no code for this layout.
            results = self._run(self._variants[self._dense], [_copy(each) for each in arguments], arguments)
        return _accepted(results)

    def _call_on_gpu(self, arguments: list[Any]) -> Any:
        """The arrays stay where they are, and any other scalar is passed by value."""
        function, options = guard_divisors(self.module.function), self._options
        by_value = [at for at, _ in self._scalars if at < len(arguments) and not library_of(arguments[at])]
        library, ordinal = place_of([each for at, each in enumerate(arguments) if at not in by_value])
        if options.device == "cpu":
            raise DeviceError(
                f"a program for the CPU cannot take the arrays of {library.name}", help="leave out device="
            )

        def attempt(arguments: list[Any]) -> Any:
            shown = as_on_the_host(self.module, arguments)
            _check_assumptions(function, shown)
            passed = [shown[at] if at in by_value else each for at, each in enumerate(arguments)]
            key = convention, _ = Convention.of(function, shown), tuple(map(type, passed))
            if key not in self._variants:
                program: Any = pipeline.build(function, convention, replace(options, device=f"cuda:{ordinal}")).call
                self._variants[key] = ResidentCall(program, passed, self._written)
            self._latest = self._variants[key]
            return self._latest(*passed)

        if (results := attempt(arguments)) is NotImplemented:  # a written argument overlaps another
            apart = [each if at in by_value else library.copy(each) for at, each in enumerate(arguments)]
            try:
                results = attempt(apart)
            finally:
                for at in self._written:
                    arguments[at][...] = apart[at]
        return _accepted(results)

    def _variant(self, convention: Convention) -> Callable[..., Any]:
        call = self._variants.get(convention)
        if call is None and len(self._variants) < _MAX_VARIANTS:
            call = self._variants[convention] = self._build(convention)
        return call or self._variants[self._dense]

    def _build(self, convention: Convention) -> Callable[..., Any]:
        function, fast_math = guard_divisors(self.module.function), self._options.fast_math

        def interpreted(*arguments: Any) -> Any:
            return interpreted_results(self.module, arguments)

        if self._disabled:
            return interpreted
        native = pipeline.build(function, convention, self._options).call

        def checked(*arguments: Any) -> Any:
            before = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
            if (results := native(*arguments)) is not NotImplemented:
                check_against_interpreter(function, before, results, arguments, fast_math)
            return results

        return checked if self._checked else native

    def _run(self, call: Callable[..., Any], passed: list[Any], originals: list[Any]) -> Any:
        results = None
        try:
            results = call(*passed)
        finally:
            # A write before a failed check stays, as in NumPy.
            for at in self._written if results is not NotImplemented else ():
                if passed[at] is not originals[at]:
                    np.copyto(originals[at], passed[at])
        return results


def as_on_the_host(module: Module, arguments: Sequence[Any]) -> list[Any]:
    """The checked arguments of a call on a GPU: a proxy for each array that is there, and NumPy scalars."""
    proxies = [library.proxy(each) if (library := library_of(each)) else each for each in arguments]
    pairs = zip(checked_arguments(module, proxies), arguments, strict=True)
    return [each if library_of(given) or each.ndim else each[()] for each, given in pairs]


def readable(argument: Any) -> Any:
    """The argument, or a copy if native code cannot read it where it is."""
    return _copy(argument) if isinstance(argument, np.ndarray) and not is_native(argument) else argument


def _copy(argument: Any) -> Any:
    return np.array(argument, argument.dtype.newbyteorder("="), order="C")


def _accepted(results: Any) -> Any:
    if results is NotImplemented:
        raise interpreter.AssumptionError("the arguments do not meet what the program assumes")
    return results


def _check_assumptions(function: Function, arguments: Sequence[Any]) -> None:
    dims = {name: arguments[position].shape[axis] for name, (position, axis) in function.dims.items()}
    for op in function.body.ops:
        for condition in op.attrs["nonnegative"] if op.definition is control.assume else ():
            if condition.symbols <= dims.keys() and condition.evaluate(dims) < 0:
                raise interpreter.AssumptionError(f"the program assumes that {condition} >= 0", op.location)


def interpreted_results(module: Module, arguments: Sequence[Any]) -> tuple[Any, ...]:
    arrays = checked_arguments(module, arguments)
    if written := written_params(module.function):
        # A parameter means its value on entry, even if it overlaps one that is written.
        arrays = [each if at in written else each.copy() for at, each in enumerate(arrays)]
    results = interpreter.evaluate(guard_divisors(module.function), arrays)
    return tuple(result if result.ndim else result[()] for result in results)


def checked_arguments(module: Module, arguments: Sequence[Any]) -> list[Any]:
    """Plain arrays and NumPy scalars of the parameters' types, or an error that points at the parameter."""
    function = module.function
    if len(arguments) != len(function.params):
        count = f"{len(function.params)} argument{'s' * (len(function.params) != 1)}"
        raise DTypeError(f"@{function.name} takes {count}, not {len(arguments)}", getattr(module, "header", None))
    places: Sequence[Location | None] = getattr(module, "param_locations", [None] * len(arguments))
    written, dims, checked = written_params(function), dict[str, int](), []
    at = 0
    try:
        for at, param in enumerate(function.params):
            checked.append(_converted(param, arguments[at], at in written))
            for extent, length in zip(param.shape, checked[at].shape, strict=True):
                if extent.name:
                    dims.setdefault(extent.name, length)
        for at, param in enumerate(function.params):
            check_divisors(param.type, dims)
            if checked[at].shape != tuple(extent.evaluate(dims) for extent in param.shape):
                known = ", ".join(f"{name} = {dims[name]}" for name in sorted(param.type.symbols))
                raise ShapeError(_mismatch(param, checked[at]), help=f"the arguments give {known}" if known else None)
    except FuseIRError as error:
        error.message = f"argument %{function.params[at].name or at} of @{function.name} {error.message}"
        error.location = places[at]
        raise
    return checked


def _converted(param: Value, argument: Any, written: bool) -> Any:
    dtype = param.type.dtype
    if written and not (isinstance(argument, np.ndarray) and argument.flags.writeable):
        raise ShapeError("is written to, so it needs a writeable array")
    if not param.shape and dtype.kind in _TAKES_PYTHON.get(type(argument), ""):
        try:
            with np.errstate(all="ignore"):
                return np.array(argument, dtype.numpy)
        except OverflowError:
            raise RangeError(f"does not fit in {dtype}") from None
    if type(argument) is not np.ndarray and isinstance(argument, np.ndarray) and hasattr(argument, "mask"):
        raise DTypeError("cannot be a masked array", help="pass its .filled(), or its data and mask apart")
    if hasattr(argument, "__dask_graph__"):
        raise DTypeError("cannot be a Dask array", help="pass its .compute(), or use fuseir.jit, which stays lazy")
    try:
        array = np.asarray(argument)
    except (ValueError, TypeError):
        raise DTypeError(f"needs {param.type}, not {type(argument).__name__}") from None
    if array.dtype.kind not in "biufc":
        given = f"an array of {array.dtype}" if isinstance(argument, np.ndarray) else type(argument).__name__
        raise DTypeError(f"needs {param.type}, not {given}")
    if array.dtype.newbyteorder("=") != dtype.numpy:
        raise DTypeError(_mismatch(param, array), help=f"convert it with np.asarray(x, np.{dtype.numpy})")
    if array.ndim != param.type.rank:
        raise ShapeError(_mismatch(param, array))
    return argument if isinstance(argument, np.generic) else array


def _mismatch(param: Value, array: Any) -> str:
    return f"needs {param.type}, not {array.dtype.name}{list(array.shape)}"
