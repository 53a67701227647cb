import numpy as np

import fuseir
from fuseir.codegen.cpu import statements


def test_constants_from_the_pool_keep_their_bits(monkeypatch):
    monkeypatch.setattr(statements, "_MOST_CONSTANTS", 0)

    def chain(x, y):
        return (x * 0.1 + -0.0) * 0.7 - 1e-42, np.where(y > 0.1, y * 0.3, 5e-324)

    x, y = np.linspace(-1, 1, 37, dtype=np.float32), np.linspace(-1, 1, 37)
    for got, expected in zip(fuseir.jit(chain, strict=True)(x, y), chain(x, y), strict=True):
        assert got.tobytes() == expected.tobytes()
