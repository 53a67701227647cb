"""Which names a piece of syntax reads and binds, and where each is still needed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence

FunctionNode = ast.FunctionDef | ast.Lambda
Names = frozenset[str]
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
LOOPS = (ast.For, ast.While)
_CONSUMERS = {"sum", "min", "max", "any", "all", "list", "tuple", "set", "dict", "sorted", "next"}


def walk(nodes: Iterable[ast.AST], skip: tuple[type, ...] = (*FUNCTIONS, ast.ClassDef)) -> Iterator[ast.AST]:
    """Like `ast.walk`, but it does not enter the nodes of the kinds in `skip`."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, skip):
            for field in node._fields:  # `ast.iter_child_nodes` takes twice as long
                if type(child := getattr(node, field, None)) is list:
                    pending += [each for each in child if isinstance(each, ast.AST)]
                elif isinstance(child, ast.AST):
                    pending.append(child)


def parameters(arguments: ast.arguments) -> list[str]:
    every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [each.arg for each in every if each]


def body_of(function: FunctionNode) -> list[ast.stmt]:
    if isinstance(function, ast.Lambda):
        return [ast.copy_location(ast.Return(function.body), function.body)]
    return function.body


def binds(*nodes: ast.AST) -> Names:
    """The names that these nodes assign or delete in their own scope."""
    found: set[str] = set()
    for node in walk(nodes, (*FUNCTIONS, ast.ClassDef, *COMPREHENSIONS)):
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, COMPREHENSIONS):
            found.update(each.target.id for each in walk([node]) if isinstance(each, ast.NamedExpr))
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            found.add(name)
    return frozenset(found)


def reads(*nodes: ast.AST) -> Names:
    """The names that these nodes, or the functions inside them, may read from their scope."""
    found: set[str] = set()
    for node in walk(nodes, (*FUNCTIONS, *COMPREHENSIONS, ast.ExceptHandler)):
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                found.add(node.id)
        elif isinstance(node, ast.ExceptHandler):  # its name has a value only inside it
            found.update(name for name in reads(*node.body) if name != node.name)
            found |= reads(node.type) if node.type else frozenset()
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
        elif isinstance(node, ast.Nonlocal):
            found.update(node.names)
        elif isinstance(node, COMPREHENSIONS):
            targets = binds(*(each.target for each in node.generators))
            found |= (reads(*ast.iter_child_nodes(node)) - targets) | reads(node.generators[0].iter)
        elif isinstance(node, FUNCTIONS):
            body = [node.body] if isinstance(node, ast.Lambda) else node.body
            own = binds(*body).union(parameters(node.args)) - declared(body, ast.Nonlocal)
            found |= (reads(*body) - own) | reads(node.args, *getattr(node, "decorator_list", ()))
    return frozenset(found)


def declared(body: Sequence[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    return frozenset(name for node in walk(body) if isinstance(node, kind) for name in node.names)


def captured(*nodes: ast.AST) -> Names:
    """The names that functions and stored generators made here may read at any later time."""
    every = list(walk(nodes))
    calls = (node for node in every if isinstance(node, ast.Call) and node.args)
    consumed = {call.args[0] for call in calls if getattr(call.func, "id", None) in _CONSUMERS}
    lazy = [node for node in every if isinstance(node, ast.GeneratorExp) and node not in consumed]
    return reads(*lazy, *(node for node in every if isinstance(node, (*FUNCTIONS, ast.ClassDef))))


def written_through(*nodes: ast.AST) -> Names:
    """The names of the objects that these nodes plainly write into, as in `a[i] = v` and `a += v`."""
    targets = [
        node.target if isinstance(node, ast.AugAssign) else node.value
        for node in walk(nodes)
        if isinstance(node, ast.AugAssign) or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
    ]
    return frozenset(target.id for target in targets if isinstance(target, ast.Name))


def always_leaves(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return always_leaves(last.body) and always_leaves(last.orelse)
    return isinstance(last, (ast.Return, ast.Break, ast.Continue, ast.Raise))


class Liveness:
    """The names that may be read before they are next assigned. It errs towards more."""

    def __init__(self, body: Sequence[ast.stmt], may_swallow: Callable[[ast.With], bool] = lambda _: False) -> None:
        self._may_swallow = may_swallow
        self._caught: Names = frozenset()  # what is read if the statement under way raises
        self.always = captured(*body)
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self.head: dict[ast.stmt, Names] = {}  # for a loop: just before it decides on another trip
        self._loops: list[ast.stmt] = []
        self._effects: dict[ast.AST, tuple[Names, Names]] = {}
        self._block(body, frozenset())

    def _block(self, block: Sequence[ast.stmt], live: Names) -> Names:
        for statement in reversed(block):
            self.after[statement] = live
            live = self.before[statement] = self._statement(statement, live) | self._caught
        return live

    def _through(self, node: ast.AST, live: Names) -> Names:
        if node not in self._effects:
            uncertain = isinstance(node, ast.AnnAssign) or any(isinstance(n, ast.NamedExpr) for n in walk([node]))
            assigned = binds(node.target) if isinstance(node, ast.AnnAssign) and node.value else frozenset()
            self._effects[node] = reads(node), assigned if uncertain else binds(node)
        read, assigned = self._effects[node]
        return (live - assigned) | read

    def _statement(self, node: ast.stmt, live: Names) -> Names:
        match node:
            case ast.If():
                return self._through(node.test, self._block(node.body, live) | self._block(node.orelse, live))
            case ast.For():
                return self._through(node.iter, self._loop(node, live))
            case ast.While():
                return self._loop(node, live)
            case ast.Break() if self._loops:
                return self.after[self._loops[-1]]
            case ast.Continue() if self._loops:
                return self.head[self._loops[-1]]
            case ast.Return():
                return self._through(node, frozenset())
            case ast.With():
                outer = self._caught
                self._caught = outer | live if self._may_swallow(node) else outer
                live, self._caught = self._block(node.body, live), outer
                return live | reads(*node.items)
            case ast.Try() | ast.TryStar() | ast.Match():
                # Control may pass between any of the blocks, and out of the loop around them.
                live |= reads(node) | (self.head[self._loops[-1]] if self._loops else frozenset())
                live |= self.after[self._loops[-1]] if self._loops else frozenset()
                for inner in walk([node]):
                    if isinstance(inner, ast.stmt) and inner is not node:
                        self.before[inner] = self.after[inner] = self.head[inner] = live
                for handler in (each for each in walk([node]) if isinstance(each, ast.ExceptHandler) and each.name):
                    caught = frozenset([str(handler.name)])
                    for inner in (each for each in walk(handler.body) if isinstance(each, ast.stmt)):
                        self.before[inner] = self.after[inner] = self.head[inner] = self.after[inner] | caught
                return live
        return self._through(node, live)

    def _loop(self, node: ast.For | ast.While, live: Names) -> Names:
        leaving = self._block(node.orelse, live)
        endless = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value
        self._loops.append(node)
        head = self.head.get(node, frozenset())
        while True:
            self.head[node] = head
            trip = self._block(node.body, head)
            if isinstance(node, ast.For):
                head = head | leaving | self._through(node.target, trip)
            else:
                head = head | self._through(node.test, trip if endless else trip | leaving)
            if head == self.head[node]:
                self._loops.pop()
                return head
