"""The records that Python and the native runtime share. Each is a row of 64-bit words."""

from __future__ import annotations

from enum import IntEnum

from fuseir.ir.cuda_frame import LaunchSlot, ParameterSlot, StreamSlot
from fuseir.ir.frame import RUNTIME_SLOTS, ContextSlot


class Record:
    """The LLVM text spells the place of a field `$record.field`, and the record's length `$record.words`."""

    def __init__(self, *fields: str) -> None:
        self.fields = fields

    @staticmethod
    def of(slots: type[IntEnum]) -> Record:
        return Record(*(slot.name.lower() for slot in slots))

    def pack(self, **values: int) -> list[int]:
        return [int(values[field]) for field in self.fields]

    def places(self) -> dict[str, int]:
        return {field: at for at, field in enumerate(self.fields)} | {"words": len(self.fields)}


# The first slots of a call's frame.
FRAME = Record(
    "program",  # the `Program` to call back
    "owner",  # the thread that made the call
    "thread_state",  # what Python gave for the GIL, or null while the GIL is held
    "polled",  # the time of the first poll or of the last look at signals; 0 before
    "stop",  # the first status other than OK, which ends all work on every thread
)
assert len(FRAME.fields) <= RUNTIME_SLOTS

TASK = Record("function", "context", "chunks")
CONTEXT = Record.of(ContextSlot)

# What the native entry knows of a program. A PASSING follows for each parameter, then for each result.
SIGNATURE = Record("run", "params", "results", "slots", "writes")
PASSING = Record(
    "holder",
    "type",  # of the Python object
    "dtype",  # NumPy's descriptor
    "shift",  # log2 of an element's bytes
    "rank",
    "order",  # where its axes are listed, in words from this record
    "packing",
    "written",
    "refuses_twins",
    "slot",
)

# The items of the tuple behind a shortcut.
SHORTCUT = Record(
    "call",
    "pick",
    "lone",  # the `self` of `call`, if that is a native entry and its one result is wanted. Else None
    "otherwise",
    "namespace",  # a dict, in which this key has the next variant
    "name_of_next",
    "sieves",  # of a plain shortcut: bytes, with a `SIEVE` for each parameter. Else None
    "watches",
    "variable",
    "approved",
    "retakes",
    "function",
    "parameters",  # their names, or None for one that takes no keyword
    "positional",  # those of them that take a position
)
SIEVE = Record("type", "is_array", "least", "most")

# The items of the tuples in `routines.py`.
LIBRARY = Record("routines", "kinds", "quiet", "clear_frames")
ROUTINE = Record("function", "store", "on_numbers")
KIND = Record("array_type", "dtype", "bytes", "scalar_type")
# BLAS for one dtype, whose elements have `item` bytes.
ROUTINES = Record("dtype", "item", "gemm", "gemv")

# The addresses that an argument spans.
SPAN = Record("start", "end", "written")

# CPython's and NumPy's objects. `capi.layouts_hold` checks these before any native code relies on them.
# The words that count references are one, or three in a free-threaded build.
_HEAD = (*(f"references{at}" for at in range(object.__basicsize__ // 8 - 1)), "type")
OBJECT = Record(*_HEAD, "value")
TUPLE = Record(*_HEAD, "length")
TUPLE_ITEMS = tuple.__basicsize__ // 8  # the place of the first
ARRAY = Record(*_HEAD, "data", "rank", "shape", "strides", "base", "dtype", "flags", "weak", "buffer", "handler")
ARRAY_FLAGS = {"OWNDATA": 0x4, "ALIGNED": 0x100, "WRITEABLE": 0x400}

# One launch in the simulator.
SIMULATION = Record(
    "kernel",
    "parameter",
    "blocks",
    "threads",
    "together",  # how many blocks run at once; it divides `blocks`
    "backwards",
    "fibers",  # their memory, which starts as zeros
    "fiber_bytes",
    "shared",  # the shared memory of the first block that runs
    "shared_bytes",
    "shared_step",  # from there to that of the next
)

RECORDS = {
    "stream": Record.of(StreamSlot),
    "launch": Record.of(LaunchSlot),
    "parameter": Record.of(ParameterSlot),
    "simulation": SIMULATION,
    "frame": FRAME,
    "task": TASK,
    "context": CONTEXT,
    "signature": SIGNATURE,
    "passing": PASSING,
    "shortcut": SHORTCUT,
    "sieve": SIEVE,
    "library": LIBRARY,
    "routine": ROUTINE,
    "kind": KIND,
    "routines": ROUTINES,
    "span": SPAN,
    "object": OBJECT,
    "tuple": TUPLE,
    "array": ARRAY,
}

# The routine number by which native code asks for np.matmul. A program's own routines count from 0.
FALLBACK_ROUTINE = -1
