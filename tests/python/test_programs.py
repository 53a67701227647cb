"""Programs as their users write them. Each has to compile whole, and match NumPy in results and arguments."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from tests.python.support import agrees, noise, normal

PROGRAMS = []
rng = np.random.default_rng(0)


def program(*args, tolerance=1e-9):
    def register(function):
        PROGRAMS.append(pytest.param(function, args, tolerance, id=function.__name__))
        return function

    return register


def spd(n):
    a = normal(n, n)
    return a @ a.T + n * np.eye(n)


# Partial differential equations


def smooth_into(target, source):
    target[1:-1, 1:-1] = (source[:-2, 1:-1] + source[2:, 1:-1] + source[1:-1, :-2] + source[1:-1, 2:]) / 4


@program(5, noise(12, 13), noise(12, 13, seed=1))
def jacobi_between_two_grids(steps, even, odd):
    for _ in range(steps):
        smooth_into(odd, even)
        smooth_into(even, odd)


@program(4, 11, noise(11, 11), 1.5)
def over_relaxation(sweeps, n, grid, omega):
    for _ in range(sweeps):
        for row in range(1, n - 1):
            vertical = grid[row - 1] + grid[row + 1]
            for column in range(1, n - 1):
                mean = (vertical[column] + grid[row, column - 1] + grid[row, column + 1]) / 4
                grid[row, column] += omega * (mean - grid[row, column])


@program(noise(10, 12), np.zeros((11, 12)), np.zeros((10, 13)), noise(6))
def sound_on_a_staggered_grid(pressure, down, across, pulse):
    for sample in pulse:
        pressure[5, 5:7] += sample
        down[1:-1] -= 0.4 * np.diff(pressure, axis=0)
        across[:, 1:-1] -= 0.4 * (pressure[:, 1:] - pressure[:, :-1])
        pressure -= 0.4 * (down[1:] - down[:-1] + across[:, 1:] - across[:, :-1])


def solve_rows(rhs, r):
    n = rhs.shape[1]
    ratio, x = np.empty(n), rhs.copy()
    ratio[0] = -r / (1 + 2 * r)
    x[:, 0] /= 1 + 2 * r
    for k in range(1, n):
        pivot = 1 + 2 * r + r * ratio[k - 1]
        ratio[k] = -r / pivot
        x[:, k] = (x[:, k] + r * x[:, k - 1]) / pivot
    for k in range(n - 2, -1, -1):
        x[:, k] -= ratio[k] * x[:, k + 1]
    return x


@program(noise(10, 12), 3, 0.3)
def alternating_directions(u, steps, r):
    for _ in range(steps):
        u[...] = solve_rows(solve_rows(u, r).T, r).T
    return u


def relax_pressure(p, b, dx, sweeps):
    for _ in range(sweeps):
        pn = p.copy()
        p[1:-1, 1:-1] = (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - dx**2 * b[1:-1, 1:-1]) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[-1, :] = 0


@program(np.zeros((11, 11)), np.zeros((11, 11)), 0.01, 0.2, 0.1)
def channel_flow(u, p, dt, dx, nu):
    change, steps = 1, 0
    while change > 0.05:
        un = u.copy()
        b = np.zeros_like(u)
        b[1:-1, 1:-1] = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx) / dt
        relax_pressure(p, b, dx, 10)
        u[1:-1, 1:-1] += dt * (1 - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * dx) + nu * np.diff(un, 2, axis=0)[:, 1:-1])
        change = (np.sum(u) - np.sum(un)) / np.sum(u)
        steps += 1
    return steps


@program(np.sin(np.linspace(0, 2 * np.pi, 40)) + 1.5, 0.1, 0.5)
def burgers_with_adaptive_steps(u, dx, end):
    t = 0.0
    while t < end:
        dt = min(0.4 * dx / np.max(np.abs(u)), end - t)
        flux = 0.5 * u**2
        u = u - dt / dx * (flux - np.roll(flux, 1))
        t += dt
    return u, t


def v_cycle(u, f, h):
    for _ in range(2):
        u[1:-1] = 0.5 * (u[:-2] + u[2:] + h * h * f[1:-1])
    if len(u) <= 5:
        return u
    residual = np.zeros_like(u)
    residual[1:-1] = f[1:-1] + (u[:-2] - 2 * u[1:-1] + u[2:]) / h**2
    error = v_cycle(np.zeros(len(u) // 2 + 1), residual[::2], 2 * h)
    u[::2] += error
    u[1::2] += 0.5 * (error[:-1] + error[1:])
    return u


@program(noise(17), 3)
def multigrid(f, cycles):
    u = np.zeros_like(f)
    for _ in range(cycles):
        u = v_cycle(u, f, 1 / (len(f) - 1))
    return u


# Factorisations and solvers


@program(spd(10))
def crout_in_place(m):
    for k in range(len(m)):
        for row in range(k, len(m)):
            m[row, k] -= np.dot(m[row, :k], m[:k, k])
        m[k, k + 1 :] = (m[k, k + 1 :] - m[k, :k] @ m[:k, k + 1 :]) / m[k, k]


@program(normal(10, 10), normal(10))
def gauss_with_pivoting(A, b):
    n = len(b)
    M = np.hstack([A, b.reshape(-1, 1)])
    for k in range(n):
        pivot = k + np.argmax(np.abs(M[k:, k]))
        if M[pivot, k] == 0:
            raise ValueError("singular matrix")
        if pivot != k:
            M[[k, pivot]] = M[[pivot, k]]
        M[k + 1 :, k:] -= np.outer(M[k + 1 :, k] / M[k, k], M[k, k:])
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (M[i, -1] - np.dot(M[i, i + 1 : n], x[i + 1 :])) / M[i, i]
    return x


@program(normal(12, 9))
def householder_qr(A):
    m, n = A.shape
    Q, R = np.eye(m), A.astype(float)
    for k in range(min(m - 1, n)):
        v = R[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        R[k:, k:] -= 2 * np.outer(v, v @ R[k:, k:])
        Q[:, k:] -= 2 * np.outer(Q[:, k:] @ v, v)
    return Q, np.triu(R)


@program(0.5 ** np.arange(13.0) + 0.01)
def linear_prediction(autocorrelation):
    order, error = len(autocorrelation) - 1, autocorrelation[0]
    taps = np.zeros(order)
    for m in range(order):
        reflection = (autocorrelation[m + 1] - taps[:m] @ autocorrelation[m:0:-1]) / error
        taps[:m] -= reflection * taps[:m][::-1]
        taps[m] = reflection
        error *= 1 - reflection**2
    return taps, error


@program(spd(12), normal(12))
def conjugate_gradients(A, b, tol=1e-12):
    x = np.zeros_like(b)
    r = b - A @ x
    p = r.copy()
    old = r @ r
    for iteration in range(10 * len(b)):  # noqa: B007
        Ap = A @ p
        alpha = old / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        new = r @ r
        if np.sqrt(new) < tol:
            break
        p = r + (new / old) * p
        old = new
    return x, iteration > 3


@program(spd(9))
def jacobi_eigenvalues(A):
    n = A.shape[0]
    while np.sum(np.triu(A, 1) ** 2) > 1e-18:
        for p in range(n - 1):
            for q in range(p + 1, n):
                if abs(A[p, q]) < 1e-30:
                    continue
                theta = 0.5 * math.atan2(2 * A[p, q], A[q, q] - A[p, p])
                c, s = math.cos(theta), math.sin(theta)
                A[p], A[q] = c * A[p] - s * A[q], s * A[p] + c * A[q]
                A[:, p], A[:, q] = c * A[:, p] - s * A[:, q], s * A[:, p] + c * A[:, q]
    return np.sort(np.diag(A))


@program(np.array([0, 2, 2, 5, 6, 9, 9, 10, 12, 14]), rng.integers(0, 9, 14), noise(14), noise(9))
def sparse_matrix_times_vector(rows, columns, values, x):
    y = np.empty(rows.size - 1, values.dtype)
    for i in range(rows.size - 1):
        y[i] = values[rows[i] : rows[i + 1]] @ x[columns[rows[i] : rows[i + 1]]]
    return y


@program(noise(9, 9), noise(9, 11, seed=2), 0.9)
def update_a_lower_triangle(covariance, samples, decay):
    for row in range(covariance.shape[0]):
        covariance[row, : row + 1] *= decay
        for t in range(samples.shape[1]):
            covariance[row, : row + 1] += (1 - decay) * samples[row, t] * samples[: row + 1, t]


@program(noise(16) + 1j * noise(16, seed=1))
def iterative_fft(a):
    n, j = len(a), 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j ^= bit
        if i < j:
            a[i], a[j] = a[j], a[i]
    length = 2
    while length <= n:
        half = length // 2
        w = np.exp(-2j * np.pi * np.arange(half) / length)
        for start in range(0, n, length):
            even, odd = a[start : start + half].copy(), w * a[start + half : start + length]
            a[start : start + half] = even + odd
            a[start + half : start + length] = even - odd
        length *= 2


# Particles and ordinary differential equations


def accelerations(position, mass, softening):
    offsets = position[None, :, :] - position[:, None, :]
    pull = (offsets**2).sum(axis=-1)
    apart = pull > 0
    pull[apart] = (pull[apart] + softening**2) ** -1.5
    return np.einsum("ijk,ij->ik", offsets, pull * mass.T)


@program(noise(20, 1), normal(20, 3), normal(20, 3, seed=1), 10, 0.01)
def n_body(mass, position, velocity, steps, dt):
    momentum, kick = np.ndarray((steps, 3)), dt / 2 * accelerations(position, mass, 0.1)
    for step in range(steps):
        velocity += kick
        position += dt * velocity
        kick = dt / 2 * accelerations(position, mass, 0.1)
        velocity += kick
        momentum[step] = (mass * velocity).sum(axis=0)
    return momentum


@program(noise(18, 2) * 5, 5.0, 2.5)
def lennard_jones(position, box, cutoff):
    force, potential = np.zeros_like(position), 0.0
    for i in range(len(position)):
        for j in range(i + 1, len(position)):
            d = position[i] - position[j]
            d -= box * np.round(d / box)
            r2 = np.dot(d, d)
            if r2 < cutoff**2:
                r6 = 1 / r2**3
                force[i] += 24 * r6 * (2 * r6 - 1) / r2 * d
                force[j] -= 24 * r6 * (2 * r6 - 1) / r2 * d
                potential += 4 * r6 * (r6 - 1)
    return force, potential


@dataclass
class Lorenz:
    sigma: float = 10.0
    rho: float = 28.0

    def __call__(self, t, state):
        x, y, z = state
        return np.array([self.sigma * (y - x), x * (self.rho - z) - y, x * y - 8 / 3 * z + math.sin(t)])


@program(Lorenz(), noise(3), np.linspace(0, 0.5, 50))
def runge_kutta(f, y, times):
    path = [y]
    for t, later in zip(times[:-1], times[1:], strict=True):  # noqa: RUF007
        h = later - t
        k1 = f(t, y)
        k2 = f(t + h / 2, y + h / 2 * k1)
        k3 = f(t + h / 2, y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + f(t + h, y + h * k3))
        path.append(y)
    return np.array(path)


@program(rng.choice([-1, 1], (9, 9)), rng.integers(0, 9, (200, 2)), rng.random(200), 0.4)
def ising(spins, sites, chance, beta):
    n, accepted = spins.shape[0], 0
    for (i, j), u in zip(sites, chance, strict=True):
        near = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        cost = 2 * spins[i, j] * near
        if cost <= 0 or u < np.exp(-beta * cost):
            spins[i, j] *= -1
            accepted += 1
    return accepted / len(sites)


# Dynamic programming and discrete algorithms


@program(rng.integers(0, 4, 15), rng.integers(0, 4, 12))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    table[:, 0], table[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


def bond(a, b):
    if a == b:
        return 0
    return 2 if a + b == 3 else 1


@program(rng.integers(0, 4, 12).astype(np.int32))
def best_folding(bases):
    n = len(bases)
    score = np.zeros((n, n), np.int32)
    for width in range(1, n):
        for left in range(n - width):
            right = left + width
            best = bond(bases[left], bases[right])
            if width > 1 and best:
                best += score[left + 1, right - 1]
            for cut in range(left, right):
                best = max(best, score[left, cut] + score[cut + 1, right])
            score[left, right] = best
    return score


@program(rng.integers(1, 9, 10), noise(10), 25)
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values, strict=True):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best


@program(rng.integers(0, 5, 20), np.log(noise(3)), np.log(noise(3, 3)), np.log(noise(3, 5)))
def viterbi(seen, start, move, emit):
    score, back = start + emit[:, seen[0]], np.zeros((len(seen), len(start)), dtype=int)
    for t in range(1, len(seen)):
        options = score[:, None] + move
        back[t], score = options.argmax(axis=0), options.max(axis=0) + emit[:, seen[t]]
    path = [int(np.argmax(score))]
    for t in range(len(seen) - 1, 0, -1):
        path.append(back[t, path[-1]])
    return path[::-1], score.max()


@program(np.where(noise(10, 10) > 1, noise(10, 10, seed=1), np.inf), 0)
def shortest_paths(graph, source):
    distance, visited = np.full(len(graph), np.inf), np.zeros(len(graph), dtype=bool)
    distance[source] = 0
    while not visited.all():
        u = np.argmin(np.where(visited, np.inf, distance))
        if visited[u] or np.isinf(distance[u]):
            break
        visited[u] = True
        distance = np.minimum(distance, distance[u] + graph[u])
    for k in range(graph.shape[0]):
        graph[:] = np.minimum(graph, np.add.outer(graph[:, k], graph[k, :]))
    return distance


@program(normal(30), 100)
def insertion_sort_and_sieve(a, n):
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    is_prime = np.ones(n + 1, dtype=bool)
    is_prime[:2] = False
    for i in range(2, int(n**0.5) + 1):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return is_prime


@program(rng.integers(0, 256, 20).astype(np.uint8))
def checksum(message, polynomial=0x1021):
    register = 0x1D0F
    for byte in message:
        register ^= int(byte) << 8
        for _ in range(8):
            register <<= 1
            if register & 0x10000:
                register = (register ^ polynomial) & 0xFFFF
    return register


@program(12, 10, 20)
def points_drop_out_as_they_escape(width, height, most):
    c = np.linspace(-2, 0.6, width) + 1j * np.linspace(-1, 1, height)[:, None]
    c.shape = (c.size,)
    z, left, escaped_at = c.copy(), np.arange(c.size), np.zeros(c.size, int)
    for step in range(1, most):
        if len(left) == 0:
            break
        z *= z
        z += c[left]
        out = np.abs(z) > 2
        escaped_at[left[out]] = step
        z, left = z[~out], left[~out]
    return escaped_at.reshape(height, width)


# Images


@program(noise(14, 15), noise(3, 3))
def convolve_and_median(image, kernel):
    height, width = image.shape
    padded = np.pad(image, 1, mode="edge")
    smooth, median = np.zeros_like(image), np.zeros_like(image)
    for di in range(kernel.shape[0]):
        for dj in range(kernel.shape[1]):
            smooth += kernel[di, dj] * padded[di : di + height, dj : dj + width]
    for i in range(height):
        for j in range(width):
            median[i, j] = np.median(image[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2])
    return smooth, median


@program(noise(10, 12, dtype="f4") - 0.5, tolerance=1e-6)
def dither(image):
    rows, columns = image.shape
    for y, x in np.ndindex(rows, columns):
        old = image[y, x]
        image[y, x] = new = 1.0 if old > 0.5 else 0.0
        for dy, dx, share in ((0, 1, 7), (1, -1, 3), (1, 0, 5), (1, 1, 1)):
            if 0 <= y + dy < rows and 0 <= x + dx < columns:
                image[y + dy, x + dx] += (old - new) * share / 16


@program(noise(12, 12) > 1.1, 6)
def game_of_life(board, generations):
    for _ in range(generations):
        near = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if (i, j) != (0, 0))
        board = (near == 3) | (board & (near == 2))
    return board


@program(12, 10, 30)
def mandelbrot(width, height, most):
    counts = np.zeros((height, width), dtype=np.uint8)
    for row, im in enumerate(np.linspace(-1.1, 1.1, height)):
        for column, re in enumerate(np.linspace(-2.1, 0.6, width)):
            c, z, n = complex(re, im), 0, 0
            while abs(z) <= 2 and n < most:
                z = z * z + c
                n += 1
            counts[row, column] = n
    return counts


@program(normal(2, 3, 9, 9, dtype="f4"), normal(4, 3, 2, 2, dtype="f4"), 2, tolerance=1e-5)
def strided_convolution_and_pooling(images, filters, stride):
    count, _, size, _ = filters.shape
    side = (images.shape[-1] - size) // stride + 1
    features = np.zeros((len(images), count, side, side), images.dtype)
    for y in range(side):
        for x in range(side):
            patch = images[:, None, :, y * stride : y * stride + size, x * stride : x * stride + size]
            features[..., y, x] = np.maximum((patch * filters).sum(axis=(2, 3, 4)), 0)
    return features.reshape(len(images), count, side // 2, 2, side // 2, 2).max(axis=(3, 5))


# Statistics and learning


@program(normal(40, 2), 3)
def k_means(points, k):
    centres = points[:k].copy()
    for _ in range(50):
        labels = np.argmin(np.linalg.norm(points[:, None] - centres[None], axis=2), axis=1)
        moved = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, labels


@program(normal(15, 2), np.array([[1, 0.1], [0, 1]]), np.eye(2))
def kalman_filter(measurements, F, H):
    x, P, estimates = np.zeros(2), np.eye(2), []
    for z in measurements:
        x, P = F @ x, F @ P @ F.T + 0.01 * np.eye(2)
        if not np.isnan(z).any():
            gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + np.eye(2))
            x = x + gain @ (z - H @ x)
            P = (np.eye(2) - gain @ H) @ P
        estimates.append(x.copy())
    return np.vstack(estimates)


@program(normal(20, 9), 5)
def distances_and_rolling_windows(series, window):
    series -= np.median(series, axis=0)
    count = series.shape[1]
    gaps = np.zeros((count, count))
    for first in range(count):
        gaps[first, :first] = gaps[:first, first] = np.abs(series[:, :first] - series[:, [first]]).mean(axis=0)
    rolling = np.full(len(series), np.nan)
    for t in range(window - 1, len(series)):
        rolling[t] = series[t - window + 1 : t + 1, 0].std(ddof=1)
    return gaps, rolling


@program(noise(60) - 0.5, noise(60, seed=1), 9)
def radial_profile(radius, data, bins):
    result, counts = np.zeros(bins), np.zeros(bins, int)
    top = radius.max()
    for i in range(bins):
        inside = np.logical_and(top * i / bins <= radius, radius < top * (i + 1) / bins)
        result[i] = data[inside].mean()
    for r in radius:
        counts[min(int(r / top * bins), bins - 1)] += 1
    return result, counts


@program(normal(22, 4), (normal(22, seed=1) > 0) * 1.0, 5, 8)
def minibatch_logistic_regression(X, y, epochs, batch):
    w, b, losses = np.zeros(X.shape[1]), 0, []
    for epoch in range(epochs):
        rate = 0.5 / (1 + 0.1 * epoch)
        for start in range(0, len(X), batch):
            inputs, targets = X[start : start + batch], y[start : start + batch]
            error = 1 / (1 + np.exp(-(inputs @ w + b))) - targets
            w -= rate * inputs.T @ error / len(inputs)
            b -= rate * error.mean()
        losses.append(float(np.mean(np.logaddexp(0, X @ w + b) - y * (X @ w + b))))
    return w, b, losses


@program(100.0, 95.0, 0.05, 0.2, 30)
def american_option(spot, strike, rate, volatility, steps):
    dt = 1 / steps
    up = math.exp(volatility * math.sqrt(dt))
    p = (math.exp(rate * dt) - 1 / up) / (up - 1 / up)
    values = np.maximum(strike - spot * up ** np.arange(-steps, steps + 1, 2), 0)
    for i in range(steps - 1, -1, -1):
        values = math.exp(-rate * dt) * (p * values[1:] + (1 - p) * values[:-1])
        values = np.maximum(values, strike - spot * up ** np.arange(-i, i + 1, 2))
    return values[0]


def layer_norm(x, g, b, eps=1e-5):
    return g * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) + b


def attention(q, k, v, mask):
    scores = q @ k.T / np.sqrt(q.shape[-1]) + mask
    weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True) @ v


def transformer_block(x, norm, qkv, mlp, heads):
    mask = (1 - np.tri(x.shape[0], dtype=x.dtype)) * -1e10
    parts = [np.split(part, heads, axis=-1) for part in np.split(layer_norm(x, **norm) @ qkv, 3, axis=-1)]
    x = x + np.hstack([attention(q, k, v, mask) for q, k, v in zip(*parts, strict=True)])
    h = layer_norm(x, **norm) @ mlp[0]
    return x + 0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) @ mlp[1]


BLOCK = {"norm": {"g": noise(8), "b": normal(8)}, "qkv": normal(8, 24), "mlp": (normal(8, 20), normal(20, 8))}


@program([3, 1, 4, 1, 5], {"words": normal(11, 8), "places": normal(9, 8), "blocks": [BLOCK]}, 2)
def gpt(tokens, params, heads):
    x = params["words"][tokens] + params["places"][range(len(tokens))]
    for block in params["blocks"]:
        x = transformer_block(x, **block, heads=heads)
    return int(np.argmax((x @ params["words"].T)[-1]))


@pytest.mark.parametrize(("function", "args", "tolerance"), PROGRAMS)
def test_compiles_whole_and_matches_numpy(function, args, tolerance):
    agrees(function, args, tolerance=tolerance)
