"""Stand-ins for NumPy's arrays and scalars. What is done to them is recorded as IR."""

from fuseir.frontend.arrays.array import Array
from fuseir.frontend.arrays.outputs import Output, Traced
from fuseir.frontend.arrays.overlap import Retrace
from fuseir.frontend.arrays.parameters import is_input
from fuseir.frontend.arrays.recorder import Buffer, Mark, Recorder
from fuseir.frontend.arrays.sizes import DynamicValueError
from fuseir.frontend.arrays.standins import Helper, Method, Number, Scalar, StandIn
from fuseir.frontend.arrays.trace import Trace

__all__ = [
    "Array",
    "Buffer",
    "DynamicValueError",
    "Helper",
    "Mark",
    "Method",
    "Number",
    "Output",
    "Recorder",
    "Retrace",
    "Scalar",
    "StandIn",
    "Trace",
    "Traced",
    "is_input",
]
