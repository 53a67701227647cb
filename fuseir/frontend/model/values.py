"""What the evaluator holds besides stand-ins, constants, and plain lists, tuples and dicts of those."""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fuseir.errors import Location, UnsupportedError
from fuseir.frontend.arrays import Number, Scalar, StandIn, Trace
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.guards import Source
from fuseir.frontend.syntax.source import Definition, definition_of
from fuseir.ir.convention import PYTHON_TYPES
from fuseir.ir.core import Value
from fuseir.ir.sizes import Size, range_length
from fuseir.ir.types import DType

HOOK = "__fuseir_stage__"


class Operations(ABC):
    """What a traced value may ask of the evaluator."""

    @abstractmethod
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...
    @abstractmethod
    def call_closure(self, function: Closure, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...
    @abstractmethod
    def call_method(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any: ...
    @abstractmethod
    def look_up(self, owner: Any, name: str) -> Any: ...
    @abstractmethod
    def defines(self, owner: Any, name: str) -> bool: ...
    @abstractmethod
    def truth_of(self, owner: Any) -> Any: ...
    @abstractmethod
    def split(self, choice: Choice, action: Callable[[Any], Any], *given: Any) -> Any: ...


class Opaque:
    """A traced value that stands for a Python object, and answers for its own calls, attributes and rebuilding.

    It refuses whatever its class does not override. Python's own protocols always refuse, since they
    would answer for the wrong object.
    """

    def describe(self) -> str:
        return "a value that is known only at run time"

    def call(self, ev: Operations, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise UnsupportedError(f"a call of {self.describe()} cannot be compiled")

    def attribute(self, ev: Operations, name: str) -> Any:
        raise UnsupportedError(f"the attribute {name} of {self.describe()} cannot be compiled")

    def special(self, ev: Operations, name: str, operation: Callable[..., Any], *args: Any) -> Any:
        """What the special method `name` does. `operation(ev, value, *args)` does it to any value."""
        self._refuse()

    def truth(self, ev: Operations) -> Any:
        """A simpler value with the same truth."""
        self._refuse()

    def python_type(self, ev: Operations) -> Any:
        raise UnsupportedError("asking for the type of this value cannot be compiled")

    def references(self) -> Iterable[Any]:
        """The values through which it may lead to something that can change."""
        return ()

    def structure(self) -> Hashable:
        """Values of one structure are merged member by member. None if it cannot be taken apart."""
        return None

    def members(self) -> list[Any]:
        raise NotImplementedError

    def with_members(self, structure: Any, members: Sequence[Any]) -> Opaque:
        """A new value of `structure`, which this one had when it was taken apart."""
        raise NotImplementedError

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UnsupportedError(f"this use of {self.describe()} cannot be compiled")

    __bool__ = __len__ = __iter__ = __index__ = __float__ = __array__ = __format__ = __str__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__


@dataclass(eq=False)
class Missing(Opaque):
    """Stands in a variable that has no value."""

    reason: str

    def describe(self) -> str:
        return self.reason


UNBOUND = Missing("a variable that is not assigned")
DEAD = Missing("a variable that nothing reads")

# A frame's progress is kept among its variables, so that regions merge and carry it like any other.
SKIP = "$skip"  # the rest of this trip, or of the function, is skipped
STOP = "$stop"  # the innermost loop makes no more trips
DONE = "$done"  # the function has returned
RESULT = "$result"
RUNNING = {SKIP: False, STOP: False, DONE: False, RESULT: DEAD}


@dataclass(eq=False)
class Closure(Opaque):
    """A Python function. One made during the trace has the frame that made it; the rest have a real function."""

    caller: Callable[..., Any]
    definition: Definition | None  # None until a real function is first called
    real: FunctionType  # itself, or the real function around it: gives the globals
    origin: Source
    frame: Frame | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)  # of one made during the trace

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.caller(self, *args, **kwargs)

    def describe(self) -> str:
        return "a function"

    def call(self, ev: Operations, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return ev.call_closure(self, args, kwargs)

    def attribute(self, ev: Operations, name: str) -> Any:
        return ev.look_up(self, name)

    def truth(self, ev: Operations) -> Any:
        return True

    def python_type(self, ev: Operations) -> Any:
        return FunctionType

    def references(self) -> Iterable[Any]:
        return self.frame, self.attributes, *self.defaults.values()

    def syntax(self) -> Definition:
        if self.definition is None:
            self.definition = definition_of(self.real.__code__, self.real.__globals__)
        return self.definition


@dataclass(eq=False)
class Frame:
    function: Closure
    definition: Definition
    variables: dict[str, Any]
    loops: list[ast.stmt] = field(default_factory=list)
    called_at: Location | None = None


@dataclass(eq=False)
class Partial(Opaque):
    """A bound method, or a `functools.partial`."""

    function: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)

    def describe(self) -> str:
        return "a bound function"

    def call(self, ev: Operations, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return ev.call(self.function, *self.args, *args, **{**self.keywords, **kwargs})

    def references(self) -> Iterable[Any]:
        return self.function, *self.args, *self.keywords.values()


@dataclass(eq=False)
class Builtin(Opaque):
    """A function of the evaluator's own. It takes the evaluator before its arguments."""

    function: Callable[..., Any]

    def call(self, ev: Operations, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return in_python(self.function, ev, *args, **kwargs)


class WasStored(NamedTuple):
    """A key of `Instance.stored`. On a path that makes no store, the object has to go on inheriting the attribute."""

    name: str


@dataclass(eq=False)
class Instance(Opaque):
    """Any other object. One from outside has an origin, and its attributes are read when they are needed."""

    cls: type
    origin: Source | None = None
    real: Any = None
    stored: dict[Any, Any] = field(default_factory=dict)

    def describe(self) -> str:
        dtype = f" of {self.real.dtype}" if self.cls is np.ndarray else ""
        return f"an object of type {self.cls.__name__}{dtype}"

    def call(self, ev: Operations, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return ev.call_method(self, "__call__", *args, **kwargs)

    def attribute(self, ev: Operations, name: str) -> Any:
        return ev.look_up(self, name)

    def special(self, ev: Operations, name: str, operation: Callable[..., Any], *args: Any) -> Any:
        return ev.call_method(self, name, *args)

    def truth(self, ev: Operations) -> Any:
        return ev.truth_of(self)

    def python_type(self, ev: Operations) -> Any:
        return self.cls

    def references(self) -> Iterable[Any]:
        return (self.stored,)

    def structure(self) -> Hashable:
        return None if self.origin else (self.cls, tuple(self.stored))

    def members(self) -> list[Any]:
        return list(self.stored.values())

    def with_members(self, structure: Any, members: Sequence[Any]) -> Opaque:
        return Instance(self.cls, stored=dict(zip(structure[1], members, strict=True)))


@dataclass(eq=False)
class Range(Opaque):
    """A `range` whose bounds are not all constants."""

    start: Any
    stop: Any
    step: Any
    is_independent: bool = False  # it is a `prange`

    def describe(self) -> str:
        return "a range of run-time length"

    def attribute(self, ev: Operations, name: str) -> Any:
        return getattr(self, name) if name in ("start", "stop", "step") else super().attribute(ev, name)

    def truth(self, ev: Operations) -> Any:
        return ev.call(len, self) > 0

    def python_type(self, ev: Operations) -> Any:
        return range

    def references(self) -> Iterable[Any]:
        return self.start, self.stop, self.step


@dataclass(eq=False)
class Stream(Opaque):
    """An iterator. `python/iteration.py` has its kinds."""

    site: Location | None
    scope: object  # the region that made it, or None once it is spent
    is_tracked: bool

    def describe(self) -> str:
        return "an iterator"

    def special(self, ev: Operations, name: str, operation: Callable[..., Any], *args: Any) -> Any:
        return ev.call(operator.contains, self, *args) if name == "__contains__" else self._refuse()

    def truth(self, ev: Operations) -> Any:
        return True


class LiveOut(ast.Name):
    """A variable that a segment returns to the residual function. It may be unbound."""


class Kind(NamedTuple):
    """The type of a number: Python's (weak) or NumPy's."""

    weak: bool
    dtype: DType

    @property
    def code(self) -> int:
        return 2 * list(DType).index(self.dtype) + self.weak

    @property
    def python_type(self) -> Any:
        return PYTHON_TYPES[self.dtype] if self.weak else self.dtype.numpy.type

    def make(self, trace: Trace, value: Value) -> Any:
        if value.type.dtype.kind == "c" != self.dtype.kind:
            value = trace.graph.apply("real", value)
        return (Number if self.weak else Scalar)(trace, trace.graph.cast(value, self.dtype))


def kind_of(value: Any) -> Kind | None:
    if isinstance(value, (Number, Scalar)):
        return Kind(isinstance(value, Number), value.element)
    if type(value) in (bool, float, complex) or (type(value) is int and -(2**63) <= value < 2**63):
        return Kind(True, DType.of(type(value)))
    if isinstance(value, np.generic) and value.dtype.kind in "biufc" and value.dtype.char not in "gG":
        return Kind(False, DType.of(value.dtype))
    return None


@dataclass(eq=False)
class Choice(Opaque):
    """One of several values, by the path taken at run time: the option whose key equals the tag."""

    tag: Value
    options: dict[int, Any]

    def describe(self) -> str:
        return "a value whose type depends on the path taken"

    def call(self, ev: Operations, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return ev.split(self, lambda option: ev.call(option, *args, **kwargs), *args, *kwargs.values())

    def attribute(self, ev: Operations, name: str) -> Any:
        kinds = [x.python_type if isinstance(x, StandIn) else type(x) for x in self.options.values()]
        if any(callable(getattr(kind, name, None)) for kind in kinds):
            # Bound methods cannot be merged, so the choice waits for the call.
            return Partial(Builtin(_call_on_each), (self, name))
        return ev.split(self, lambda option: ev.call(getattr, option, name))

    def special(self, ev: Operations, name: str, operation: Callable[..., Any], *args: Any) -> Any:
        return ev.split(self, lambda option: operation(ev, option, *args), *args)

    def truth(self, ev: Operations) -> Any:
        return ev.split(self, lambda option: ev.call(bool, option))

    def python_type(self, ev: Operations) -> Any:
        return ev.split(self, lambda option: ev.call(type, option))

    def references(self) -> Iterable[Any]:
        return self.options.values()


def _call_on_each(ev: Operations, choice: Choice, name: str, /, *args: Any, **kwargs: Any) -> Any:
    def call(option: Any) -> Any:
        return ev.call(ev.call(getattr, option, name), *args, **kwargs)

    return ev.split(choice, call, *args, *kwargs.values())


def may_be_unbound(value: Any) -> bool:
    return isinstance(value, Choice) and any(option is UNBOUND for option in value.options.values())


@dataclass(eq=False)
class Mixed(Choice):
    """A choice between types of number, as for a sum that starts as `0.0`. `shared` holds any of them."""

    kinds: tuple[Kind, ...]
    shared: Any
    integer: Value | None = None  # holds the ints of 64 bits, if `shared` is a float and may have rounded them


def is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and all(class_attribute(cls, name) is not UNBOUND for name in ("_fields", "_make"))


def rebuilt(like: Any, items: Any) -> Any:
    """A list, tuple or named tuple of the same type as `like`."""
    return list(items) if type(like) is list else tuple.__new__(type(like), items)


def parts(value: Any) -> Sequence[Any]:
    """The values directly inside a container."""
    if isinstance(value, (tuple, list)):
        return value
    if isinstance(value, dict):
        return list(value.values())
    return (value.start, value.stop, value.step) if isinstance(value, (slice, Range)) else ()


@dataclass(frozen=True)
class Span:
    """The items `at(index)` for each index in `range(start, stop, step)`. An index may be a symbol."""

    start: Size
    stop: Size
    step: int
    at: Callable[[Size], Any]
    is_independent: bool = False  # a loop over it is promised to have independent trips

    @property
    def trips(self) -> Size:
        """Negative for some empty spans."""
        return range_length(self.start, self.stop, self.step)

    def length(self, trace: Trace) -> Size:
        return trace.greatest(self.trips, 0)

    def nth(self, position: Size) -> Any:
        return self.at(self.start + position * self.step)

    def rest(self) -> Span:
        return replace(self, start=self.start + self.step)


def as_index(value: Any) -> Any:
    """Where only an integer's value matters, and not whether it is Python's or NumPy's."""
    return value.shared if isinstance(value, Mixed) and all(k.dtype.kind in "iu" for k in value.kinds) else value


def class_attribute(cls: type, name: str) -> Any:
    """Unguarded, so only for what cannot change. `namespaces.find` is for the rest."""
    for base in cls.__mro__:
        if name in (members := base.__dict__):
            return members[name]
    return UNBOUND
