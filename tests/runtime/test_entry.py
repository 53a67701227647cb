import gc
import inspect
import itertools
import pickle
import sys
import types
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from fuseir.errors import AllocationError
from fuseir.ir.convention import PYTHON_TYPES, Convention, Holder, Packing, Passing
from fuseir.ir.frame import DTYPE_CODES, RUNTIME_SLOTS, FrameLayout
from fuseir.ir.types import DType
from fuseir.runtime import capi, entry
from fuseir.runtime.portable import writes_are_apart
from tests.runtime.handwritten import INT, CheckFailedError, accepting, allocating, fail, load, object_code, slot


class Subclass(np.ndarray):
    pass


class Half(np.float64):
    pass


def assorted_arguments():
    cube = np.zeros((4, 6, 8), np.float32)
    frozen = np.zeros((3, 4), np.float32)
    frozen.flags.writeable = False
    cuts = [slice(None), slice(None, None, -1), slice(None, None, 2), slice(1, 2), slice(0, 0), 1]
    views = [cube[index] for index in itertools.product(cuts, repeat=3) if index != (1, 1, 1)]
    return [
        *views,
        *(view.T for view in views),
        np.zeros((), np.float32),
        frozen,
        frozen.astype(">f4"),
        frozen.astype(np.int32),
        frozen.view(Subclass),
        pickle.loads(pickle.dumps(frozen)),
        np.zeros(49, np.uint8)[1:].view(np.float32).reshape(3, 4),
        np.zeros(4, "c8,f4")["f0"],
        np.zeros(4, np.complex64),
        np.zeros(4, np.longlong),
        np.zeros(4, "m8[s]"),
        *(dtype.numpy.type(1) for dtype in DType),
        *(np.longlong(1), Half(0.5), np.str_("a"), np.timedelta64(1, "s")),
        *(True, 1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 1.0, 1j, None, [1.0], "a"),
    ]


PASSINGS = [
    *(
        Passing(DType.F32, order, packing)
        for rank in range(4)
        for order in itertools.permutations(range(rank))
        for packing in Packing
    ),
    Passing(DType.F32, (0, 1), Packing.STRIDED, written=True),
    Passing(DType.C64, (0,), Packing.STRIDED),
    Passing(DType.I64, (0,)),
    Passing(DType.I64, (0,), refuses_twins=True),
    Passing(DType.I64, holder=Holder.SCALAR, refuses_twins=True),
    *(Passing(dtype, holder=Holder.SCALAR) for dtype in DType),
    *(Passing(dtype, holder=Holder.PYTHON) for dtype in PYTHON_TYPES),
]


def test_a_program_is_a_builtin():
    assert capi.layouts_hold()
    assert isinstance(accepting([]), types.BuiltinFunctionType)


def test_other_object_layouts_get_the_portable_entry(monkeypatch):
    monkeypatch.setitem(capi.ARRAY_FLAGS, "ALIGNED", 0x200)
    monkeypatch.setattr(entry, "_native_entry", inspect.unwrap(entry._native_entry))
    call = accepting([INT])
    assert isinstance(call, types.FunctionType)
    assert call(1) == ()


def test_the_entry_takes_what_its_passing_takes():
    arguments = assorted_arguments()
    for passing in PASSINGS:
        call = accepting([passing])
        for argument in arguments:
            assert (call(argument) == ()) == passing.takes(argument), (passing, repr(argument))


def test_a_wrong_count_of_arguments_is_refused(portable):
    call = accepting([INT], portable=portable)
    assert (call(), call(1), call(1, 2)) == (NotImplemented, (), NotImplemented)


def test_a_written_argument_may_overlap_no_other(portable):
    data = np.zeros(12, np.float32)
    cuts = [data[:4], data[3:8], data[4:8], data[7:3:-1], data[8::2], data[5:5], data[::-5], data[7:8]]
    for written in itertools.product([False, True], repeat=3):
        params = [Passing(DType.F32, (0,), Packing.STRIDED, written=each) for each in written]
        call = accepting(params, portable=portable)
        for arrays in itertools.product(cuts, repeat=3):
            pairs = itertools.permutations(range(3), 2)
            clash = any(written[i] and np.may_share_memory(arrays[i], arrays[j]) for i, j in pairs)
            assert (call(*arrays) is NotImplemented) == clash


def test_a_written_argument_may_not_overlap_itself():
    calls = [
        accepting([Passing(DType.U8, order, Packing.STRIDED, written=True)])
        for order in itertools.permutations(range(3))
    ]
    middle = np.zeros(200, np.uint8)[100:]
    taken = 0
    for shape in [(2, 3, 2), (1, 3, 2), (2, 0, 2)]:
        for strides in itertools.product([-6, -1, 0, 1, 2, 3, 6], repeat=3):
            array = as_strided(middle, shape, strides)
            is_taken = any(call(array) == () for call in calls)
            assert is_taken == writes_are_apart([array], [True])
            offsets = {np.dot(index, strides) for index in np.ndindex(shape)}
            assert not is_taken or len(offsets) == array.size
            taken += is_taken and array.size > 0
    assert taken > 100


def test_scalars_go_in_and_come_out(portable):
    passings = [each for each in PASSINGS if each.holder is not Holder.ARRAY]
    for passing in passings:
        convention = Convention((passing,), (passing,))
        layout = FrameLayout.of(convention)
        body = slot("in", layout.params[0]) + slot("out", layout.results[0])
        bits = f"i{8 * passing.dtype.bytes}"
        body += f"%x = load {bits}, ptr %in_ptr, align 1\n store {bits} %x, ptr %out_ptr, align 1\n ret i32 0"
        kind = passing.dtype.numpy.type if passing.holder is Holder.SCALAR else PYTHON_TYPES[passing.dtype]
        argument = kind({"b": True, "u": 200, "i": -100, "f": -1.5, "c": 2 - 3j}[passing.dtype.kind])
        (result,) = load(body, convention, portable=portable)(argument)
        assert (type(result), result) == (kind, argument)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_result_is_an_ordinary_array_in_its_order(order, portable):
    (result,) = allocating(Passing(DType.I16, order), portable=portable)(48, 2, 3, 4)
    assert (type(result), result.dtype, result.shape) == (np.ndarray, np.int16, (2, 3, 4))
    assert result.transpose(order).flags.c_contiguous
    assert result.flags.writeable and result.flags.owndata and result.base is None


def test_a_failed_allocation_is_a_memory_error(portable):
    call = allocating(Passing(DType.U8, (0,)), portable=portable)
    for count in (2**47, 2**62, -1):
        with pytest.raises(AllocationError):
            call(count, 1)


def test_a_result_that_numpy_refuses_raises_its_error():
    with pytest.raises(ValueError, match="too big"):
        allocating(Passing(DType.F64, (0, 1)))(8, 2**62, 2**62)


def test_a_failed_check_shows_its_sizes(portable):
    body = "".join(slot(f"s{at}", RUNTIME_SLOTS + at) + f"store i64 {-at}, ptr %s{at}_slot" for at in range(4))
    with pytest.raises(CheckFailedError) as raised:
        load(body + "\nret i32 5", Convention((), ()), portable=portable)()
    assert raised.value.args == (5, [0, -1, -2, -3])


def test_a_program_may_refuse(portable):
    assert load("ret i32 -1", Convention((), ()), portable=portable)() is NotImplemented


def test_two_thousand_arguments(portable):
    convention = Convention((Passing(DType.F64, (0, 1), written=True),) * 2000, ())
    body = slot("last", FrameLayout.of(convention).params[-1]) + "store double 2.0, ptr %last_ptr\n ret i32 0"
    call = load(body, convention, portable=portable)
    arrays = [np.zeros((1, 2)) for _ in range(2000)]
    assert call(*arrays) == ()
    assert arrays[-1].tolist() == [[2, 0]]
    assert call(*arrays[1:], arrays[700]) is NotImplemented


def calling_routine(library, portable):
    convention = Convention((Passing(DType.F64, (0,), Packing.STRIDED), Passing(DType.F64, (0,), written=True)), ())
    x, y = FrameLayout.of(convention).params
    code = DTYPE_CODES[DType.F64]
    body = slot("x", x) + slot("n", x + 1) + slot("step", x + 2) + slot("y", y) + "%d = alloca [12 x i64]\n"
    for at, word in enumerate([1, 1, code, 1, "%x", "%n", "%step", code, 1, "%y", "%n", 1]):
        body += f"%d{at} = getelementptr i64, ptr %d, i64 {at}\n store i64 {word}, ptr %d{at}\n"
    body += """
      call i32 @fuseir_launch(ptr %frame, ptr null, i64 0)
      %status = call i32 @fuseir_library(ptr %frame, i64 3, ptr %d)
      ret i32 %status
    """
    return load(body, convention, library=library, portable=portable)


def test_a_library_routine_gets_views(portable):
    def library(number, inputs, outputs):
        outputs[0][...] = inputs[0] * number

    out = np.zeros(3)
    assert calling_routine(library, portable)(np.arange(6.0)[::-2], out) == ()
    assert out.tolist() == [15, 9, 3]


def test_a_library_routine_may_raise_and_its_traceback_holds_no_view(portable):
    def library(number, inputs, outputs):
        raise np.linalg.LinAlgError("singular")

    with pytest.raises(np.linalg.LinAlgError) as raised:
        calling_routine(library, portable)(np.zeros(3), np.zeros(3))
    assert raised.traceback[-1].locals == {}


def test_calls_leak_no_references():
    call = allocating(Passing(DType.F32, (0,)))
    watched = (DType.F32.numpy, NotImplemented, call)
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(1000):
        call(8, 2), call(8, None)
    assert [sys.getrefcount(each) for each in watched] == before


def test_a_dropped_program_is_collected_even_in_a_cycle():
    def library(number, inputs, outputs):
        pass

    library.call = entry.load(object_code("ret i32 0"), Convention((), ()), fail=fail, library=library)
    program = weakref.ref(library.call.__self__[1])
    del library
    gc.collect()
    assert program() is None
