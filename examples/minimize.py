"""SciPy minimises Rosenbrock's function, with its gradient and Hessian-vector products from fuseir."""

import numpy as np
import scipy.optimize

import fuseir


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def slope(x, direction):
    return fuseir.grad(rosenbrock)(x) @ direction


def minimize(start):
    return scipy.optimize.minimize(
        fuseir.value_and_grad(rosenbrock), start, method="trust-ncg", jac=True, hessp=fuseir.grad(slope)
    )


if __name__ == "__main__":
    found = minimize(np.zeros(20))
    print(f"{found.nit} steps reach {found.fun:.1e}, within {np.abs(found.x - 1).max():.1e} of the minimum")
