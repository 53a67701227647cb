"""`custom_jvp`, `pure_callback`, `print`, and parameters in classes of the user's."""

import collections
import dataclasses
import math
import types
from collections.abc import Mapping

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fuseir
from fuseir import grad, hessian, jacfwd, jacrev, jvp, pure_callback, vmap
from tests.autodiff.test_transforms import BATCH, interpreted

X = BATCH[0]


def foreign_sin(x):
    return pure_callback(_SIN, x, x)


_SIN = np.vectorize(math.sin)


@fuseir.custom_jvp
def forward_sin(x):
    return foreign_sin(x)


@forward_sin.defjvp
def _(primals, tangents):
    (x,), (t,) = primals, tangents
    return forward_sin(x), forward_sin(x + np.pi / 2) * t


@fuseir.custom_vjp
def reverse_sin(x):
    return foreign_sin(x)


reverse_sin.defvjp(lambda x: (reverse_sin(x), x), lambda x, g: (reverse_sin(x + np.pi / 2) * g,))
each_rule = pytest.mark.parametrize("sin", [forward_sin, reverse_sin], ids=["jvp", "vjp"])


@each_rule
@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_either_rule_serves_both_modes_twice(sin, outer, inner):
    found = interpreted(outer(inner(lambda x: np.sum(sin(x) ** 2))))(X)
    assert_allclose(found, np.diag(2 * np.cos(2 * X)), atol=1e-12)


@each_rule
def test_rules_pass_through_vmap(sin):
    def one(x, scale):
        return sin(x * scale) if x > 1 else sin(x) * scale

    assert_allclose(vmap(grad(sin))(X), np.cos(X))
    assert_allclose(grad(lambda x: np.sum(vmap(sin)(x)))(BATCH), np.cos(BATCH))
    assert_allclose(interpreted(hessian(lambda x: np.sum(vmap(sin)(x))))(X), np.diag(-np.sin(X)))
    by_scale = grad(lambda scale: np.sum(vmap(one, (0, None))(X, scale)))(2.0)
    assert_allclose(by_scale, np.where(X > 1, X * np.cos(2 * X), np.sin(X)).sum())


def test_custom_jvp_with_fixed_arguments_and_by_argument():
    scaled = fuseir.custom_jvp(lambda fn, x: fn(x), nondiff_argnums=(0,))
    scaled.defjvp(lambda fn, primals, tangents: (fn(primals[0]), 7 * tangents[0]))
    assert grad(lambda x: scaled(np.exp, x))(1.0) == 7
    product = fuseir.custom_jvp(lambda x, y, n: x * y * n)
    product.defjvps(lambda t, result, x, y, n: t * 10, lambda t, result, x, y, n: t * result, None)
    assert grad(product, (0, 1))(2.0, 3.0, 2) == (10, 12)


def test_a_rule_that_is_not_linear_serves_only_its_own_mode():
    clipped = fuseir.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    assert grad(lambda x: 5 * clipped(x))(1.0) == 1
    with pytest.raises(fuseir.UnsupportedError, match="not linear"):
        interpreted(jacfwd(clipped))(X)


def test_a_forward_rule_may_be_foreign():
    cubed = fuseir.custom_jvp(lambda x: x**3)
    cubed.defjvp(lambda p, t: (cubed(*p), pure_callback(lambda x, t: 3 * x * x * t, p[0], p[0], t[0])))
    assert_allclose(jacfwd(cubed)(X), np.diag(3 * X * X))


def test_a_callback_alone_has_no_derivative():
    with pytest.raises(fuseir.UnsupportedError, match="cannot differentiate a pure_callback"):
        interpreted(jacfwd(foreign_sin))(X)


def test_a_callback_sees_this_calls_variables():
    def fn(x, n):
        y = x + 1

        def foreign(z, power=n, *, names):
            z += 1
            return {name: sorted(z * y)[0] ** power for name in names}, len(z)

        return pure_callback(foreign, ({"a": x[0]}, 0), x.copy(), names=["a"])

    compiled = fuseir.jit(fn, strict=True)
    for x, n in (X, 2), (BATCH[1], 3):
        assert compiled(x, n) == fn(x, n) == ({"a": min((x + 1) * (x + 1)) ** n}, 5)
    assert compiled.cache_info().compiles <= 1


def test_programs_that_differ_only_in_their_callback():
    compiled = fuseir.jit(lambda fn, x: pure_callback(fn, x, x) * 2, strict=True)
    for shift in 1, 2:
        assert_allclose(compiled(lambda x, shift=shift: x + shift, X), 2 * (X + shift))
    assert_allclose(compiled(fuseir.jit(np.exp), X), 2 * np.exp(X))


@pytest.mark.parametrize("wrap", [lambda fn: fn, fuseir.jit], ids=["plain", "jit"])
def test_what_a_callback_does_wrong(wrap):
    with pytest.raises(fuseir.ShapeError):
        wrap(lambda x: pure_callback(np.sum, x, x))(X)
    with pytest.raises(fuseir.DTypeError):
        wrap(lambda x: pure_callback(np.fft.fft, x, x))(X)
    with pytest.raises(ZeroDivisionError):
        wrap(lambda x: pure_callback(lambda x: 1 // 0, x, x))(X)


def test_print_shows_each_calls_values_once(capsys):
    def loss(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] ** 2
            print("step", i, f"{total:.1f}", "%d" % i, "{}".format(x[i]), sep="|")  # noqa: UP031, UP032
        message = f"total {total:.2f} of {x!r}"
        print(x, message)
        return total

    for x in np.array([1.0, 2.0]), np.array([3.0, 4.0]):
        loss(x)
        want = capsys.readouterr().out
        for derivative in grad(loss), jacfwd(loss):
            assert_allclose(derivative(x), 2 * x)
            assert capsys.readouterr().out == want


def test_print_in_a_mapped_branch(capsys):
    def shown(x):
        if x > 1:
            print(x)
        return x

    vmap(shown)(np.array([2.0, 0.0, 3.0]))
    assert capsys.readouterr().out == "2.0\n3.0\n"


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    w: np.ndarray
    b: float
    name: str = "layer"
    power: int = dataclasses.field(default=2, metadata={"static": True})

    def __call__(self, x):
        return self.w**self.power * x + self.b


def test_dataclasses_keep_their_type_and_settings():
    def loss(layers):
        return np.sum(layers["all"][0](X))

    params = {"all": [Layer(X, 1.0)]}
    for found in grad(loss)(params), fuseir.vjp(loss, params)[1](1.0)[0], jacfwd(loss)(params):
        (layer,) = found["all"]
        assert (type(layer), layer.b, layer.name, layer.power) == (Layer, 5, "layer", 2)
        assert_allclose(layer.w, 2 * X * X)
    assert_allclose(jvp(loss, (params,), ({"all": [Layer(0 * X, 1.0)]},))[1], 5)
    stacked = vmap(lambda layer: Layer(layer(X), layer.b))(Layer(BATCH, X[:4]))
    assert_allclose(stacked.w, BATCH**2 * X + X[:4, None])


@dataclasses.dataclass
class Model:
    layer: Layer
    activation: object = np.tanh


def test_nested_dataclasses_and_their_axes():
    def output(model):
        return np.sum(model.activation(model.layer(X)))

    (found,) = fuseir.vjp(output, Model(Layer(X, 0.0)))[1](1.0)
    assert_allclose(found.layer.b, np.sum(1 - np.tanh(X**3) ** 2))
    each = vmap(output, (Model(Layer(0, None)),))(Model(Layer(BATCH, 1.0)))
    assert_allclose(each, np.tanh(BATCH**2 * X + 1).sum(1))


class Attributes(dict):
    __getattr__ = dict.__getitem__


class Frozen(Mapping):
    def __init__(self, items):
        self._data = dict(items)

    def __getitem__(self, key):
        return self._data[key]

    def __iter__(self):
        return iter(self._data)

    def __len__(self):
        return len(self._data)


MAPPINGS = [
    collections.OrderedDict,
    collections.UserDict,
    collections.ChainMap,
    types.MappingProxyType,
    lambda items: collections.defaultdict(list, items),
    Attributes,
    Frozen,
]


@pytest.mark.parametrize("make", MAPPINGS)
def test_any_mapping_keeps_its_type(make):
    def loss(params):
        return sum(np.sum(each**2) for each in params.values()) + sum(params[key][0] for key in params)

    gradient = grad(loss)
    for x in X, BATCH[1]:
        params = make({"w": x, "b": x[:2]})
        found = gradient(params)
        assert (type(found), list(found)) == (type(params), ["w", "b"])
        assert_allclose(found["w"], 2 * x + np.eye(5)[0])
    assert gradient.cache_info().compiles <= 1


def test_a_mapping_keeps_its_attributes():
    assert grad(lambda p: p.w * (2 if isinstance(p, dict) else 0))(Attributes(w=1.0)).w == 2
