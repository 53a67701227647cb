"""Small programs in LLVM text, which test the runtime without the compiler."""

from functools import cache

from fuseir.ir.convention import Convention, Holder, Packing, Passing
from fuseir.ir.frame import DTYPE_CODES, RUNTIME_FUNCTIONS, FrameLayout
from fuseir.ir.types import DType
from fuseir.runtime import entry, host, native, objects
from fuseir.runtime.portable import portable_entry
from fuseir.runtime.program import Program

INT = Passing(DType.I64, holder=Holder.PYTHON)


class CheckFailedError(Exception):
    pass


def fail(number, shown):
    return CheckFailedError(number, list(shown))


def slot(name, index):
    """Defines %name_slot as the slot's address, and %name and %name_ptr as what it holds."""
    return f"""
      %{name}_slot = getelementptr i64, ptr %frame, i64 {index}
      %{name} = load i64, ptr %{name}_slot
      %{name}_ptr = inttoptr i64 %{name} to ptr
    """


@cache
def object_code(body, helpers=""):
    declarations = "".join(f"declare {line}\n" for line in RUNTIME_FUNCTIONS.values())
    text = f"{declarations}{helpers}\ndefine i32 @run(ptr %frame) {{\nentry:\n{body}\n}}"
    return objects.compile_object(text, host.host_target())


def load(body, convention, helpers="", library=None, portable=False):
    code = object_code(body, helpers)
    if portable:
        return portable_entry(Program(code, fail, library), convention)
    return entry.load(code, convention, fail=fail, library=library)


def accepting(params, **options):
    return load("ret i32 0", Convention(tuple(params), ()), **options)


def allocating(result, **options):
    """Takes a count of bytes and the extents, and gives an array that nothing was written to."""
    convention = Convention((INT,) * (1 + result.rank), (result,))
    layout = FrameLayout.of(convention)
    body = ""
    for at, place in enumerate(layout.params):
        body += slot(f"in{at}", place) + slot(f"out{at}", layout.results[0] + at)
        body += f"%n{at} = load i64, ptr %in{at}_ptr\n store i64 %n{at}, ptr %out{at}_slot"
    body += """
      %data = call ptr @fuseir_alloc(i64 %n0)
      store ptr %data, ptr %out0_slot
      %failed = icmp eq ptr %data, null
      %status = select i1 %failed, i32 -2, i32 0
      ret i32 %status
    """
    return load(body, convention, **options)


def new_bytes(count):
    return allocating(Passing(DType.U8, (0,)))(count, count)[0]


def counting():
    """Takes a task for each row of [chunks, microseconds of sleep, failing chunk], and `visits`.

    Chunk c of task t adds 1 to visits[t, c, 0], and leaves its thread in visits[t, c, 1].
    """
    convention = Convention((Passing(DType.I64, (0, 1)), Passing(DType.I64, (0, 1, 2), written=True)), ())
    plans, visits = FrameLayout.of(convention).params
    helpers = native.source((), host.host_target())
    helpers += """
    define i32 @chunk(ptr %context, i64 %chunk) {
      %both = load {ptr, ptr}, ptr %context
      %plan_ptr = extractvalue {ptr, ptr} %both, 0
      %visits = extractvalue {ptr, ptr} %both, 1
      %plan = load [3 x i64], ptr %plan_ptr
      %count = getelementptr [2 x i64], ptr %visits, i64 %chunk, i64 0
      %thread = getelementptr [2 x i64], ptr %visits, i64 %chunk, i64 1
      atomicrmw add ptr %count, i64 1 monotonic
      %self = call i64 @this_thread()
      store i64 %self, ptr %thread
      %sleep = extractvalue [3 x i64] %plan, 1
      %sleeps = icmp ne i64 %sleep, 0
      br i1 %sleeps, label %nap, label %done
    nap:
      %short = trunc i64 %sleep to i32
      call void @nap(i32 %short)
      br label %done
    done:
      %failing = extractvalue [3 x i64] %plan, 2
      %fails = icmp eq i64 %failing, %chunk
      %status = select i1 %fails, i32 7, i32 0
      ret i32 %status
    }
    """
    body = f"""
      {slot("plans", plans)} {slot("count", plans + 1)} {slot("visits", visits)} {slot("most", visits + 2)}
      %tasks = alloca {{ptr, ptr, i64, ptr, ptr}}, i64 %count
      %contexts = getelementptr [3 x i64], ptr %tasks, i64 %count
      br label %fill
    fill:
      %t = phi i64 [0, %entry], [%next, %fill]
      %plan = getelementptr [3 x i64], ptr %plans_ptr, i64 %t
      %first = mul i64 %t, %most
      %row = getelementptr [2 x i64], ptr %visits_ptr, i64 %first
      %context = getelementptr [2 x i64], ptr %contexts, i64 %t
      %c0 = insertvalue {{ptr, ptr}} poison, ptr %plan, 0
      %c1 = insertvalue {{ptr, ptr}} %c0, ptr %row, 1
      store {{ptr, ptr}} %c1, ptr %context
      %chunks = load i64, ptr %plan
      %t0 = insertvalue {{ptr, ptr, i64}} {{ptr @chunk, ptr null, i64 0}}, ptr %context, 1
      %t1 = insertvalue {{ptr, ptr, i64}} %t0, i64 %chunks, 2
      %task = getelementptr [3 x i64], ptr %tasks, i64 %t
      store {{ptr, ptr, i64}} %t1, ptr %task
      %next = add i64 %t, 1
      %more = icmp ult i64 %next, %count
      br i1 %more, label %fill, label %launch
    launch:
      %status = call i32 @fuseir_launch(ptr %frame, ptr %tasks, i64 %count)
      ret i32 %status
    """
    return load(body, convention, helpers)


def multiplying(dtype):
    """Takes a and b with any strides, and writes a @ b to c."""
    operands = [Passing(dtype, order, Packing.STRIDED) for order in ((0, 1), (1, 0))]
    conventions = [Convention((a, b, Passing(dtype, (0, 1), written=True)), ()) for a in operands for b in operands]
    a, b, c = FrameLayout.of(conventions[0]).params
    places = {"a": a, "m": a + 1, "k": a + 2, "ad": a + 3, "aa": a + 4, "b": b, "n": b + 2, "bd": b + 3, "ba": b + 4}
    body = f"""
      {"".join(slot(name, index) for name, index in places.items())} {slot("c", c)}
      %status = call i32 @fuseir_matmul(ptr %frame, i64 {DTYPE_CODES[dtype]}, i64 %m, i64 %n, i64 %k,
        ptr %a_ptr, i64 %ad, i64 %aa, ptr %b_ptr, i64 %bd, i64 %ba, ptr %c_ptr)
      ret i32 %status
    """
    variants = [load(body, convention) for convention in conventions]
    return lambda *arrays: next(result for call in variants if (result := call(*arrays)) is not NotImplemented)
