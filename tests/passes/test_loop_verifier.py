"""Each rule of the loop IR verifier catches a fault, and passes the same program without it."""

from dataclasses import replace

import pytest

import fuseir
from fuseir import pipeline
from fuseir.errors import VerifyError
from fuseir.ir.convention import Convention
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import ZERO, symbol
from fuseir.ir.types import DType, tensor
from fuseir.loop_ir import nodes as ir
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.verifier import verify
from fuseir.ops import elementwise
from fuseir.passes.loops.loop_pass import on_each_nest

N, i, at = symbol("N"), symbol("i"), symbol("at")
x = Buffer(tensor(DType.F32, [N]), Role.ARGUMENT, "x")
row = Buffer(tensor(DType.F32, [N]), Role.SCRATCH, "row")
a, b, wide, index = map(ir.Register, (DType.F32, DType.F32, DType.F64, DType.I64))


def load(buffer=x, offset=ZERO, result=a):
    return ir.Load(result, buffer, offset)


def store(buffer=x, offset=ZERO, value=a, combiner=None):
    return ir.Store(buffer, offset, combiner, operands=(value,))


def add(*operands, result=b):
    return ir.Compute(result, elementwise.add, operands=operands)


def loop(*body, var="i", stop=N, **fields):
    return ir.Loop(var, stop, list(body), **fields)


def program(body, **fields):
    nest = ir.Nest(body, N, N, 1, Facts(), **fields)
    return ir.Program("f", [x], {"N": (0, 0)}, [ir.Kernel([nest], [])], [])


position, name = ir.Position(index, N), ir.Name("at", N, operands=(index,))
fill = [load(), store(row)]
REGISTER, SYMBOL, TYPES, SCRATCH = "register that is not set", "not bound", "wrong types", "reads scratch"

# A sound body, the same with a fault, and what the error says.
CASES = {
    "register_used_before_it_is_set": ([load(), store()], [store(), load()], REGISTER),
    "register_used_inside_a_loop": ([loop(load(), store())], [load(), loop(store())], REGISTER),
    "register_used_across_a_loop": ([loop(), load(), store()], [load(), loop(), store()], REGISTER),
    "variable_used_after_its_loop": ([loop(load(offset=i))], [loop(), load(offset=i)], SYMBOL),
    "variable_used_in_its_own_bound": ([loop(loop(var="j", stop=i))], [loop(stop=i)], SYMBOL),
    "variable_used_before_a_run": ([loop(before_run=[load()])], [loop(before_run=[load(offset=i)])], SYMBOL),
    "index_used_before_it_is_named": ([position, name, load(offset=at)], [position, load(offset=at), name], SYMBOL),
    "condition_on_an_unknown_symbol": ([replace(load(), when=(N,))], [replace(load(), when=(i,))], SYMBOL),
    "load_of_another_type": ([load()], [load(result=wide)], TYPES),
    "store_of_another_type": ([load(), store()], [position, store(value=index)], TYPES),
    "operands_of_two_types": ([load(), add(a, a)], [load(), position, add(a, index)], TYPES),
    "result_of_another_type": ([load(), add(a, a)], [load(), add(a, a, result=wide)], TYPES),
    "choice_between_two_types": (
        [load(), ir.Choose(b, operands=(a, a))],
        [load(), position, ir.Choose(b, operands=(a, index))],
        TYPES,
    ),
    "float_as_an_index": ([position, name], [load(), replace(name, operands=(a,))], TYPES),
    "index_in_place_of_an_offset": ([load()], [ir.IndexedLoad(a, x, (ZERO,))], "offset is needed"),
    "loop_inside_a_vector_loop": (
        [loop(loop(var="j", widths=(8, 1)))],
        [loop(loop(var="j"), widths=(8, 1))],
        "holds another loop",
    ),
    "private_value_leaves_its_loop": ([loop(*fill), load(row)], [loop(*fill, private=[row]), load(row)], SCRATCH),
    "private_value_enters_its_loop": ([*fill, loop(load(row))], [*fill, loop(load(row), private=[row])], SCRATCH),
    "private_value_passes_between_trips": (
        [loop(load(row), store(row), ordered=True)],
        [loop(load(row), store(row), ordered=True, private=[row])],
        SCRATCH,
    ),
    "accumulator_is_not_reset": (
        [*fill, store(row, combiner=elementwise.add)],
        [load(), store(row, combiner=elementwise.add)],
        SCRATCH,
    ),
}


@pytest.mark.parametrize(("sound", "faulty", "words"), CASES.values(), ids=CASES)
def test_a_fault_is_caught(sound, faulty, words):
    verify(program(sound))
    with pytest.raises(VerifyError, match=words):
        verify(program(faulty))


def test_scratch_does_not_outlive_a_chunk():
    with pytest.raises(VerifyError, match=SCRATCH):
        verify(program(fill, finish=[load(row)]))


def test_the_host_can_give_a_symbol():
    verify(program([load(offset=at)], given={"at": N - 1}))
    with pytest.raises(VerifyError, match=SYMBOL):
        verify(program([load(offset=at)], given={"at": i}))


def test_a_compilation_names_the_pass_at_fault():
    def reverse(nest):
        return replace(nest, body=[each.map_items(lambda items: items[::-1]) for each in nest.body])

    backend = replace(pipeline.CPU, loop_passes={"reverse": on_each_nest(reverse), **pipeline.CPU.loop_passes})
    function = fuseir.parse("func @f(%x: f32[N]) { %y = neg %x return %y }").function
    compilation = pipeline.Compilation(function, Convention.of(function), pipeline.Options(), backend=backend)
    with pytest.raises(AssertionError, match=f"after the pass reverse: .*{REGISTER}"):
        _ = compilation.program
