"""SciPy fits a damped wave to noisy data, with the Jacobian of the residuals from fuseir."""

import numpy as np
import scipy.optimize

import fuseir

TRUTH = np.array([2.0, 0.4, 3.0, 0.5])


def wave(params, t):
    amplitude, decay, frequency, phase = params
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


@fuseir.jit
def residuals(params, t, measured):
    return wave(params, t) - measured


def fit():
    """The parameters, and their standard errors."""
    t = np.linspace(0, 5, 2000)
    measured = wave(TRUTH, t) + np.random.default_rng(0).normal(0, 0.05, t.shape)
    found = scipy.optimize.least_squares(
        residuals, [1.0, 0.2, 2.8, 0.0], jac=fuseir.jacfwd(residuals), args=(t, measured)
    )
    variance = 2 * found.cost / (len(t) - len(found.x))
    return found.x, np.sqrt(variance * np.diag(np.linalg.inv(found.jac.T @ found.jac)))


if __name__ == "__main__":
    for truth, value, error in zip(TRUTH, *fit(), strict=True):
        print(f"{value:.4f} +- {error:.4f}, truly {truth}")
