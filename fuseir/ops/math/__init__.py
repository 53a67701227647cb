"""Expansions: each elementwise op that is no machine primitive, as a formula over `Term`s.

One formula serves f32 and f64, with the constants of its `Format`. docs/numerics.md has the measured errors.
"""
