"""An op with a gradient of its own: a cube root found by iteration, and differentiated without the iterations."""

import numpy as np

import fuseir


@fuseir.custom_vjp
def cube_root(x):
    root = np.ones_like(x)
    while np.max(np.abs(root**3 / x - 1)) > 1e-12:
        root = (2 * root + x / root**2) / 3
    return root


def cube_root_forward(x):
    root = cube_root(x)
    return root, root  # the result, and what the backward rule needs


def cube_root_backward(root, cotangent):
    return (cotangent / (3 * root**2),)  # one cotangent for each argument


cube_root.defvjp(cube_root_forward, cube_root_backward)

first = fuseir.grad(lambda x: cube_root(x).sum())
second = fuseir.grad(lambda x: first(x).sum())

if __name__ == "__main__":
    x = np.array([1.0, 8.0, 27.0])
    print(f"cube roots {cube_root(x)}, first derivatives {first(x)}, second {second(x)}")
