"""Finds a function's syntax tree, and makes sure that it is what the code object was compiled from."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import itertools
import linecache
import warnings
import weakref
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fuseir.errors import Location, UnsupportedError
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.decompile import decompile
from fuseir.frontend.syntax.names import FunctionNode, Names
from fuseir.frontend.syntax.prompts import typed_texts

# These differ with what surrounds a function, and say nothing of what it does.
_INCIDENTAL = {"NOP", "PUSH_NULL", "PRECALL", "EXTENDED_ARG", "RESUME", "CACHE", "NOT_TAKEN"}
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))


class Definition:
    """A function's syntax, and what follows from it alone."""

    def __init__(
        self, node: FunctionNode, file: str, class_name: str | None = None, place: Location | None = None
    ) -> None:
        self.node, self.file, self.class_name = node, file, class_name
        self.place = place  # stands for every node of a function that the user did not write
        self.name = getattr(node, "name", "<lambda>")
        self.body = names.body_of(node)
        self.parameters = names.parameters(node.args)
        self.labels: dict[str, str] = {}  # for each variable that a split has added, the source of its value
        self.derived: dict[Hashable, Definition] = {}  # for a generator: the functions that it is rewritten as
        self._inner: dict[ast.AST, Definition] = {}
        self._locations: dict[ast.AST, Location] = {}

    @cached_property
    def _nodes(self) -> set[type]:
        return set(map(type, names.walk(self.body)))

    @cached_property
    def globals(self) -> Names:
        return names.declared(self.body, ast.Global) if ast.Global in self._nodes else frozenset()

    @cached_property
    def locals(self) -> Names:
        outer = names.declared(self.body, ast.Nonlocal) if ast.Nonlocal in self._nodes else frozenset()
        return names.binds(*self.body).union(self.parameters) - outer - self.globals

    @property
    def is_generator(self) -> bool:
        return not self._nodes.isdisjoint((ast.Yield, ast.YieldFrom))

    @cached_property
    def liveness(self) -> names.Liveness:
        return names.Liveness(self.body)

    def at(self, place: Location | None) -> Definition:
        """The same function, with all that is known of it, as if each of its nodes stood at `place`."""
        if place is None:
            return self
        placed = copy.copy(self)
        vars(placed).update(place=place, liveness=self.liveness, locals=self.locals, globals=self.globals)
        return placed

    def inner(self, node: FunctionNode | ast.expr) -> Definition:
        """The definition of a function or comprehension inside this one."""
        if node not in self._inner:
            function = node if isinstance(node, FunctionNode) else _as_function(node)
            _refuse_type_variables(function)
            self._inner[node] = Definition(function, self.file, self.class_name)
        return self._inner[node]

    def location(self, node: ast.expr | ast.stmt) -> Location:
        if self.place:
            return self.place
        if node not in self._locations:
            length = (node.end_col_offset or 0) - node.col_offset if node.end_lineno == node.lineno else 200
            self._locations[node] = Location(self.file, node.lineno, node.col_offset + 1, length)
        return self._locations[node]

    def mangled(self, name: str) -> str:
        private = self.class_name and name.startswith("__") and not name.endswith("__")
        return f"_{self.class_name.lstrip('_')}{name}" if private and self.class_name else name


def signature(parameters: Sequence[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])


def function_node(name: str, arguments: ast.arguments, body: list[ast.stmt], place: ast.AST) -> ast.FunctionDef:
    node = ast.parse("def f(): pass").body[0]
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, arguments, body
    return ast.fix_missing_locations(ast.copy_location(node, place))


def _refuse_type_variables(node: FunctionNode) -> None:
    """They may stand in annotations, which are not evaluated."""
    if variables := {each.name for each in getattr(node, "type_params", ())}:
        run = (each for statement in names.body_of(node) for each in ast.walk(statement))
        if any(isinstance(each, ast.Name) and each.id in variables for each in run):
            raise UnsupportedError("an inner function that uses its type parameters cannot be compiled")


def _as_function(node: ast.expr) -> ast.FunctionDef:
    """A comprehension as a generator of its elements, or of its keys and values in pairs: `def _(.items)`."""
    assert isinstance(node, names.COMPREHENSIONS)
    if names.binds(node) or any(each.is_async for each in node.generators):
        raise UnsupportedError("a comprehension with `:=` or `async` cannot be compiled")
    if isinstance(node, ast.DictComp) and node.value is None:
        raise UnsupportedError("a comprehension with `**` cannot be compiled")
    element = ast.Tuple([node.key, node.value], ast.Load()) if isinstance(node, ast.DictComp) else node.elt
    body: ast.stmt = ast.Expr(ast.YieldFrom(element.value) if isinstance(element, ast.Starred) else ast.Yield(element))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        items = ast.Name(".items", ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, items, [body], [])
    return function_node("<comprehension>", signature([".items"]), [body], node)


# Code objects compare by value, and equal ones may come from different files.
_definitions: dict[int, tuple[weakref.ref[CodeType], Definition | None]] = {}


# Syntax that came with a pickled function, by qualified name and first line. It is checked like any other.
_received: dict[tuple[str, int], list[tuple[FunctionNode, str]]] = {}


def receive(name: str, line: int, node: FunctionNode, file: str) -> None:
    known = _received.setdefault((name, line), [])
    if not any(ast.dump(node) == ast.dump(other) for other, _ in known):
        known.append((node, file))


def remember(code: CodeType, definition: Definition | None) -> None:
    key, table = id(code), _definitions
    table[key] = weakref.ref(code, lambda _: table.pop(key, None)), definition


def _remembered(function: FunctionType) -> Definition | None:
    return _definitions.get(id(function.__code__), (None, None))[1]


def place_of(function: FunctionType) -> Location:
    """What a message about the whole function points at."""
    definition, code = _remembered(function), function.__code__
    return (definition and definition.place) or Location(code.co_filename, code.co_firstlineno)


def labels_of(function: FunctionType) -> dict[str, str]:
    return definition.labels if (definition := _remembered(function)) else {}


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition:
    if id(code) not in _definitions:
        owners = code.co_qualname.split(".")[:-1]
        classes = [name for name, after in zip(owners, [*owners[1:], ""], strict=False) if "<" not in name + after]
        class_name = classes[-1] if classes else None
        own = ((node, code.co_filename) for node in _candidates(code, namespace))
        candidates = itertools.chain(_received.get((code.co_qualname, code.co_firstlineno), ()), own)
        modules = [name for name in code.co_names if isinstance(namespace.get(name), ModuleType)]
        found = next((each for each in candidates if _compiles_to(each[0], code, class_name, modules)), None)
        remember(code, found and Definition(*found, class_name))
    if definition := _definitions[id(code)][1]:
        return definition
    raise UnsupportedError(
        f"the source of {code.co_qualname} is missing, or has changed since it was loaded",
        help="define the function in a file or a notebook cell, and reload it after an edit",
    )


def _candidates(code: CodeType, namespace: dict[str, Any]) -> Iterator[FunctionNode]:
    lines = linecache.getlines(code.co_filename, namespace)
    if lines and code.co_name != "<lambda>":
        yield from _named_like(code, _parse_block(code, lines))
    yield from _named_like(code, _parse("".join(lines)))
    linecache.checkcache(code.co_filename)
    yield from _named_like(code, _parse("".join(linecache.getlines(code.co_filename, namespace))))
    for text in typed_texts(code):
        yield from _named_like(code, _parse(text))
    yield from decompile(code)


def _parse_block(code: CodeType, lines: Sequence[str]) -> ast.AST | None:
    """Only the function's own lines, since its file may be long."""
    first = code.co_firstlineno
    last = max((end or 0 for _, end, _, _ in code.co_positions()), default=first)
    block = "".join(lines[first - 1 : last])
    return _parse("\n" * (first - 2) + "if 1:\n" + block if block[:1].isspace() else "\n" * (first - 1) + block)


@lru_cache(maxsize=8)
def _parse(text: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _named_like(code: CodeType, tree: ast.AST | None) -> Iterator[FunctionNode]:
    line, pending = code.co_firstlineno, [tree] if tree else []
    while pending:
        node = pending.pop()
        first = min((each.lineno for each in getattr(node, "decorator_list", ())), default=getattr(node, "lineno", 0))
        if first <= line <= (getattr(node, "end_lineno", None) or line):
            if isinstance(node, FunctionNode) and (first, getattr(node, "name", "<lambda>")) == (line, code.co_name):
                yield node
            pending.extend(reversed(list(ast.iter_child_nodes(node))))


def compile_function(
    node: FunctionNode, free: Sequence[str], file: str, flags: int, class_name: str | None, modules: Sequence[str] = ()
) -> CodeType:
    """The code of a function that takes the names in `free` from a closure, in a file that imports `modules`.

    `flags` are those of any code in that file, and say whether it puts off annotations.
    """
    flags &= __future__.annotations.compiler_flag
    statement = node if isinstance(node, ast.FunctionDef) else ast.copy_location(ast.Expr(node), node)
    outer: Any = function_node("<outer>", signature(free), [], node)
    if isinstance(node, ast.FunctionDef) and node.name not in free:
        outer.body.append(ast.copy_location(ast.Global([node.name]), node))
    outer.body.append(statement)
    if class_name:
        holder: Any = ast.parse(f"class {class_name}: pass").body[0]
        holder.body, outer = [outer], holder
    # Python calls an attribute of an imported name in another way. With equal bytes, the comparison is quick.
    imports = [ast.fix_missing_locations(ast.Import([ast.alias(name)])) for name in modules]
    with warnings.catch_warnings(action="ignore"):
        code: CodeType = compile(ast.Module([*imports, outer], []), file, "exec", flags, True)
    # A class, and a function's type parameters, are each one more scope around it.
    for _ in range(2 + bool(class_name) + bool(getattr(node, "type_params", ()))):
        code = [each for each in code.co_consts if isinstance(each, CodeType)][-1]
    return code


def _compiles_to(node: FunctionNode, code: CodeType, class_name: str | None, modules: Sequence[str]) -> bool:
    try:
        ours = compile_function(node, code.co_freevars, code.co_filename, code.co_flags, class_name, modules)
    except (SyntaxError, ValueError, TypeError):
        return False
    if _header(ours) != _header(code):
        return False
    fields = ("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable")
    if all(getattr(ours, f) == getattr(code, f) for f in fields) and _constants(ours) == _constants(code):
        return True
    if _instructions(ours) == _instructions(code):
        return True
    # pytest rewrites `assert`, and `-O` drops it; either moves the jumps around it.
    asserts = [each for each in ast.walk(node) if isinstance(each, ast.Assert)]
    skipped = {line for each in asserts for line in range(each.lineno, (each.end_lineno or 0) + 1)}
    return bool(skipped) and _outside(ours, skipped) == _outside(code, skipped)


def _header(code: CodeType) -> tuple[Any, ...]:
    stars = code.co_flags & 0x0C
    count = code.co_argcount + code.co_kwonlyargcount + stars.bit_count()
    return code.co_argcount, code.co_posonlyargcount, stars, code.co_varnames[:count]


def _constants(code: CodeType) -> list[object]:
    return [_instructions(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]


def _instructions(code: CodeType) -> list[tuple[str, object]]:
    kept = [each for each in dis.get_instructions(code) if each.opname not in _INCIDENTAL]
    return [
        (_operation(each), sum(other.offset < each.argval for other in kept))
        if each.opcode in _JUMPS
        else (_operation(each), _argument(code, each))
        for each in kept
    ]


def _operation(instruction: dis.Instruction) -> str:
    return instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR").replace("_CHECK", "").replace("_BORROW", "")


def _argument(code: CodeType, instruction: dis.Instruction) -> object:
    value = code.co_consts[instruction.arg or 0] if instruction.opname == "KW_NAMES" else instruction.argval
    if isinstance(value, CodeType):
        return _header(value), _instructions(value)
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _outside(code: CodeType, lines: set[int]) -> set[tuple[object, ...]]:
    """What the code does at each place in the source but these lines."""
    found: set[tuple[object, ...]] = set()
    for each in dis.get_instructions(code):
        place = each.positions
        if isinstance(each.argval, CodeType):
            found |= _outside(each.argval, lines)
        elif place and place.lineno and place.lineno not in lines and each.opname not in _INCIDENTAL:
            plain = each.opcode not in _JUMPS and each.argval is not None and "_FAST" not in each.opname
            if plain:
                found.add((place, _operation(each), str(_argument(code, each))))
            elif "_FAST" in each.opname:
                variables = each.argval if isinstance(each.argval, tuple) else (each.argval,)
                found.update((place.lineno, name) for name in variables)
    return found
