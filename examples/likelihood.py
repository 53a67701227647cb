"""Fits a negative binomial regression by its gradient. The likelihood is written with `scipy.stats`."""

import numpy as np
import scipy.optimize
import scipy.stats

import fuseir

TRUTH = np.array([1.0, 0.5, -0.3, np.log(4.0)])  # three weights, and the logarithm of the dispersion


def distribution(params, features):
    mean, dispersion = np.exp(features @ params[:-1]), np.exp(params[-1])
    return scipy.stats.nbinom(dispersion, dispersion / (dispersion + mean))


def loss(params, features, counts):
    return -distribution(params, features).logpmf(counts).mean()


def simulate(rows=20_000):
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(rows), rng.standard_normal((rows, 2))])
    return features, distribution(TRUTH, features).rvs(random_state=rng)


def fit(features, counts):
    objective = fuseir.jit(fuseir.value_and_grad(loss), strict=True)
    return scipy.optimize.minimize(objective, np.zeros(4), (features, counts), jac=True).x


if __name__ == "__main__":
    for truth, value in zip(TRUTH, fit(*simulate()), strict=True):
        print(f"{value:.3f}, truly {truth:.3f}")
