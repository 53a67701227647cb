"""Reverse-mode differentiation, from tensor IR to tensor IR. What it emits can be differentiated again.

`activity` finds the values that need a cotangent, `tapes` plans what loops and branches save, `forward`
emits the ops that save it, and `backward` the ops that use it.
"""

from fuseir.autodiff.functions import backward_program, gradient
from fuseir.autodiff.linearization import Linearization, new_input

__all__ = ["Linearization", "backward_program", "gradient", "new_input"]
