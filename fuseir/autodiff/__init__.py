"""Differentiation, from tensor IR to tensor IR. What it emits can be differentiated again.

`activity` finds the values that need a derivative. In reverse mode, `tapes` plans what loops and branches save,
`forward` emits the ops that save it, and `backward` the ops that use it. `tangents` is forward mode.
"""

from fuseir.autodiff.custom import CustomRule
from fuseir.autodiff.functions import backward_program, gradient
from fuseir.autodiff.linearization import Linearization, new_input
from fuseir.autodiff.tangents import push_forward

__all__ = ["CustomRule", "Linearization", "backward_program", "gradient", "new_input", "push_forward"]
