"""Holds derivatives to finite differences."""

import numpy as np

from fuseir import interpreter
from fuseir.autodiff import gradient, push_forward
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.verifier import verify
from fuseir.ops.graph import Graph
from fuseir.passes.simplify import simplify

STEP = 1e-6


def random_like(rng, array):
    real = rng.standard_normal(np.shape(array))
    return real + 1j * rng.standard_normal(np.shape(array)) if np.iscomplexobj(array) else real


def weighted_sum(function, weights):
    """A function of one more argument for each weight: the real part of the sum of `result * weight`."""
    graph = Graph()
    results = [each for each in Rewriter(graph).function(function).results if each.type.dtype.kind in "fc"]
    assert len(results) == len(weights)
    sums = [graph.apply("reduce_sum", graph.apply("mul", each, graph.parameter(each.type))) for each in results]
    return graph.finish("loss", [graph.apply("sum", *(graph.cast(each, each.type.dtype.real) for each in sums))])


def check_function(function, args, orders=2, evaluate=interpreter.evaluate):
    """Each derivative of a function in IR, by all its inexact arguments, along a random direction."""
    rng, args = np.random.default_rng(0), [np.asarray(each) for each in args]
    wrt = [at for at, each in enumerate(args) if each.dtype.kind in "fc"]

    def run(function, args, evaluate=interpreter.evaluate):
        return evaluate(function, [np.array(each) for each in args])

    for order in range(1, orders + 1):
        weights = [random_like(rng, each) for each in run(function, args) if each.dtype.kind in "fc"]
        loss, args = weighted_sum(function, weights), [*args, *weights]
        function = gradient(loss, wrt)
        verify(function)
        for at, found in zip(wrt, run(function, args, evaluate), strict=True):
            direction = random_like(rng, args[at])
            ahead, behind = (run(loss, [*args[:at], args[at] + h * direction, *args[at + 1 :]]) for h in (STEP, -STEP))
            np.testing.assert_allclose(
                np.sum(found * direction).real,
                (ahead[0] - behind[0]) / (2 * STEP),
                rtol=2e-5,
                atol=1e-6,
                equal_nan=False,
                err_msg=f"derivative {order} by argument {at}",
            )


def check_forward_mode(function, args):
    """The tangents of a function in IR, along a random direction in all its inexact arguments."""
    rng, graph = np.random.default_rng(0), Graph()
    copy = Rewriter(graph).function(function)
    directions = {at: random_like(rng, each) for at, each in enumerate(args) if each.dtype.kind in "fc"}
    tangents = {copy.params[at]: graph.parameter(copy.params[at].type) for at in directions}
    forward = simplify(graph.finish("forward", push_forward(graph, copy.body.ops, tangents, copy.results)[1]))
    verify(forward)
    ahead, behind = (
        interpreter.evaluate(function, [x + h * directions[at] if at in directions else x for at, x in enumerate(args)])
        for h in (STEP, -STEP)
    )
    for found, a, b in zip(interpreter.evaluate(forward, [*args, *directions.values()]), ahead, behind, strict=True):
        np.testing.assert_allclose(found, (a - b) / (2 * STEP), rtol=2e-5, atol=1e-6, equal_nan=False)
