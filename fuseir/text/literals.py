"""Reads sizes, types and attributes from the syntax tree."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from lark import Token

from fuseir.errors import DTypeError, Location, ParseError
from fuseir.ir.attributes import Kind
from fuseir.ir.sizes import Monomial, Size, combine, size, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.text.source import MAX_RANK, MAX_TERMS, Source, quote, suggestion
from fuseir.text.syntax import Node, is_tree, locate

_DTYPES = {str(dtype): dtype for dtype in DType}
_NUMPY_NAMES = {dtype.numpy.name: str(dtype) for dtype in DType}
_WORDS: dict[str, bool | float] = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}
_LONGEST_NUMBER = 1100  # the exact decimal form of any f64 is shorter
_MAX_DEGREE = 64
_MAX_DIVISIONS = 256


class _WrongKindError(Exception):
    """The node is well formed, but it is not what the attribute takes."""


class Literals:
    def __init__(self, source: Source) -> None:
        self.source = source

    def error(self, node: Node, message: str, help: str | None = None) -> ParseError:
        return ParseError(message, locate(self.source, node), help)

    def attribute(self, node: Node, kind: Kind, dtype: DType | None) -> Any:
        """The value in `key = value`. `dtype` is the element type for an array, if one is written."""
        key, value = node.children
        readers: dict[Kind, Callable[[Node], Any]] = {
            Kind.BOOL: self._boolean,
            Kind.INT: self._integer,
            Kind.INTS: lambda node: [self._integer(item) for item in _items(node)],
            Kind.SIZE: self._size,
            Kind.SIZES: lambda node: [self._size(item) for item in _items(node)],
            Kind.SYMBOL: lambda node: str(_token(node, "NAME")),
            Kind.STRING: self._string,
            Kind.DTYPE: lambda node: self.dtype(_token(node, "NAME")),
            Kind.TYPES: lambda node: [self.type(_tree(item, "type")) for item in _items(node)],
            Kind.ARRAY: lambda node: self._array(node, dtype, key),
        }
        try:
            return readers[kind](value)
        except _WrongKindError:
            raise self.error(key, f"{quote(key)} needs to be {kind.value}") from None

    # Types

    def dtype(self, name: Token) -> DType:
        if name not in _DTYPES:
            help = f"write it as '{_NUMPY_NAMES[name]}'" if name in _NUMPY_NAMES else f"use {', '.join(_DTYPES)}"
            raise self.error(name, f"unknown element type {quote(name)}", help)
        return _DTYPES[name]

    def type(self, node: Node) -> TensorType:
        name, extents = node.children
        dtype = self.dtype(name)
        try:
            shape = tuple(self._size(extent) for extent in extents.children) if extents else ()
        except _WrongKindError:
            raise self.error(node, "an extent needs to be an integer, a symbol or an expression of them") from None
        return TensorType(dtype, shape)

    # Sizes

    def _size(self, node: Node) -> Size:
        if isinstance(node, Token):
            if node.type == "NAME":
                return symbol(str(node))
            number = self.number(_token(node, "NUMBER"))
            if not isinstance(number, int):
                raise _WrongKindError
            return self._bounded(node, size(number))
        if node.data == "negative":
            return -self._size(node.children[1])
        if node.data == "sum":
            return self._sum(node)
        if node.data == "product":
            return self._product(node)
        name, *arguments = _tree(node, "call").children
        if name not in ("min", "max") or len(arguments) != 2:
            raise self.error(name, f"a size cannot call {quote(name)} like this", "it has min(a, b) and max(a, b)")
        return self._bounded(name, combine(str(name), *map(self._size, arguments)))

    def _sum(self, node: Node) -> Size:
        terms: Counter[Monomial] = Counter()
        for sign, term in zip(["+", *node.children[1::2]], node.children[::2], strict=True):
            (terms.update if sign == "+" else terms.subtract)(self._size(term).terms)
        return self._bounded(node, Size(terms))

    def _product(self, node: Node) -> Size:
        result = self._size(node.children[0])
        for operator, factor in zip(node.children[1::2], map(self._size, node.children[2::2]), strict=True):
            if operator == "//" and factor == 0:
                raise self.error(operator, "a size is divided by zero")
            if len(result.terms) * len(factor.terms) > MAX_TERMS:
                raise self._too_complex(operator)
            result = self._bounded(operator, result * factor if operator == "*" else result // factor)
        return result

    def _bounded(self, node: Node, value: Size) -> Size:
        if any(abs(coefficient) > 2**63 for coefficient in value.terms.values()):
            raise self.error(node, "this size does not fit in 64 bits")
        too_deep = any(atom.count("(") > _MAX_DIVISIONS for monomial in value.terms for atom in monomial)
        if too_deep or len(value.terms) > MAX_TERMS or any(len(monomial) > _MAX_DEGREE for monomial in value.terms):
            raise self._too_complex(node)
        return value

    def _too_complex(self, node: Node) -> ParseError:
        return self.error(node, "this size is too complex", "name a part of it with `size` and `bind`")

    # Scalars

    def number(self, token: Token) -> int | float:
        """A literal operand or an unsigned number."""
        if len(token) > _LONGEST_NUMBER:
            raise self.error(token, f"a number may have up to {_LONGEST_NUMBER} digits")
        if token in ("true", "false"):
            return bool(token == "true")
        if token.startswith("0x"):
            return int(token, 16)
        return int(token) if token.lstrip("+-").isdigit() else float(token)

    def _integer(self, node: Node) -> int:
        if (value := self._size(node).constant) is None:
            raise _WrongKindError
        return value

    def _boolean(self, node: Node) -> bool:
        if _token(node, "NAME") not in ("true", "false"):
            raise _WrongKindError
        return bool(node == "true")

    def _string(self, node: Node) -> str:
        try:
            return str(json.loads(_token(node, "STRING"), strict=False))
        except ValueError:
            raise self.error(node, "this string has a bad escape", "strings are written as in JSON") from None

    # Arrays

    def _array(self, node: Node, dtype: DType | None, key: Token) -> Any:
        shape, level = [], [node]
        while level and all(is_tree(each, "list") for each in level):
            if len({len(each.children) for each in level}) > 1:
                raise self.error(key, "the rows of this table differ in length")
            shape.append(len(level[0].children))
            level = [item for each in level for item in each.children]
        if len(shape) > MAX_RANK:
            raise self.error(key, f"a tensor may have up to {MAX_RANK} axes")
        if dtype is None:
            kinds = {complex if is_tree(each, "pair") else type(self._real(each, DType.F64)) for each in level}
            dtype = DType.of(np.result_type(bool, *kinds) if kinds else float)
        if dtype.kind == "c":
            level = [part for each in level for part in (each.children if is_tree(each, "pair") else (each, None))]
        parts = np.zeros(len(level), dtype.real.numpy)
        with np.errstate(all="ignore"):
            for at, each in enumerate(level):
                if each is not None:
                    self._store(parts[at : at + 1], each, dtype.real)
        return parts.view(dtype.numpy).reshape(shape)

    def _store(self, slot: Any, node: Node, dtype: DType) -> None:
        number = self._real(node, dtype)
        try:
            if dtype.kind != "f" and (not isinstance(number, int) or (dtype.kind == "b" and number not in (0, 1))):
                raise OverflowError
            slot[...] = number
        except OverflowError:
            raise DTypeError(f"constant cannot hold this number as {dtype}", locate(self.source, node)) from None

    def _real(self, node: Node, dtype: DType) -> Any:
        if is_tree(node, "negative"):
            return -self._real(node.children[1], dtype)
        if is_tree(node, "call") and node.children[0] == "nan" and len(node.children) == 2 and dtype.kind == "f":
            return self._nan(node.children[1], dtype)
        if isinstance(node, Token) and node in _WORDS:
            return _WORDS[node]
        return self.number(_token(node, "NUMBER"))

    def _nan(self, node: Node, dtype: DType) -> Any:
        """As a NumPy scalar: a Python float would not keep a narrow NaN's bits."""
        bits = self.number(_token(node, "NUMBER"))
        if isinstance(bits, int) and bits < 256**dtype.bytes:
            value = np.array(bits, f"u{dtype.bytes}").view(dtype.numpy)[()]
            if np.isnan(value):
                return value
        raise self.error(node, f"these are not the bits of a NaN in {dtype}")


def check_limits(type: TensorType, location: Location | None) -> None:
    if type.rank > MAX_RANK:
        raise ParseError(f"a tensor may have up to {MAX_RANK} axes, not {type.rank}", location)
    if math.prod(len(extent.terms) or 1 for extent in type.shape) > MAX_TERMS:
        raise ParseError("this shape is too complex", location, "name some extents with `size` and `bind`")


def unknown(what: str, token: Token, known: Any, source: Source, help: str | None = None) -> ParseError:
    return ParseError(f"unknown {what} {quote(token)}", locate(source, token), suggestion(token, known) or help)


def _items(node: Node) -> list[Node]:
    """A list of one may be written bare."""
    return list(node.children) if is_tree(node, "list") else [node]


def _token(node: Node, terminal: str) -> Token:
    if not isinstance(node, Token) or node.type != terminal:
        raise _WrongKindError
    return node


def _tree(node: Node, rule: str) -> Node:
    if not is_tree(node, rule):
        raise _WrongKindError
    return node
