"""SciPy integrates Robertson's stiff chemical kinetics, with the Jacobian of the rates from fuseir."""

import numpy as np
import scipy.integrate

import fuseir


@fuseir.jit
def rates(t, amounts):
    a, b, c = amounts
    slow, back, fast = 0.04 * a, 1e4 * b * c, 3e7 * b * b
    return np.array([back - slow, slow - back - fast, fast])


def integrate(until=40.0):
    jacobian = fuseir.jacfwd(rates, argnums=1)
    return scipy.integrate.solve_ivp(rates, (0, until), [1.0, 0, 0], "Radau", jac=jacobian, rtol=1e-8, atol=1e-12)


if __name__ == "__main__":
    found = integrate()
    print(f"{len(found.t)} steps and {found.njev} Jacobians reach {found.y[:, -1]}")
