"""Loads and stores of vectors whose lanes lie any way in memory. None touches a byte outside its lanes' span."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from fuseir.codegen.llvm.vectors import Vec, register_type
from fuseir.codegen.llvm.writer import FunctionWriter
from fuseir.ir.types import DType
from fuseir.target import Target

_CACHE_LINE = 64


def widest_shuffled_stride(target: Target) -> int:
    """Up to this stride, whole vectors and shuffles beat an access for each lane. AVX-512 shuffles any pair at once."""
    return 16 if target.vector_bytes == 64 else 4


def part_count(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def element_type(dtype: DType) -> str:
    """Of one part, in memory."""
    return "i8" if dtype is DType.BOOL else register_type(dtype, 1)


def _vector(count: int, element: str) -> str:
    return f"<{count} x {element}>"


def _positions(positions: Iterable[int | str]) -> str:
    entries = [f"i32 {position}" for position in positions]
    return f"{_vector(len(entries), 'i32')} <{', '.join(entries)}>"


class Memory:
    """`constant` says that nothing in the function writes the memory, so equal loads are one."""

    def __init__(self, out: FunctionWriter) -> None:
        self.out = out
        # Unoptimised, LLVM folds a scalar load into a blend that reads 16 bytes, which may cross the array's end.
        self.volatile = False

    def advance(self, pointer: str, dtype: DType, elements: str | int) -> str:
        if str(elements) == "0":
            return pointer
        return self.out.pure(f"getelementptr [{dtype.bytes} x i8], ptr {pointer}, i64 {elements}")

    def shuffle(self, type: str, a: str, b: str, positions: Iterable[int | str]) -> str:
        return self.out.pure(f"shufflevector {type} {a}, {type} {b}, {_positions(positions)}")

    def lane(self, vec: Vec, lane: int) -> Vec:
        if vec.lanes == 1:
            return vec
        return Vec(
            vec.dtype, 1, tuple(self.out.pure(f"extractelement {vec.type} {part}, i64 {lane}") for part in vec.parts)
        )

    def halves(self, vec: Vec) -> list[Vec]:
        half = vec.lanes // 2
        if half == 1:
            return [self.lane(vec, 0), self.lane(vec, 1)]
        runs = (range(half), range(half, vec.lanes))
        return [
            Vec(vec.dtype, half, tuple(self.shuffle(vec.type, part, "poison", run) for part in vec.parts))
            for run in runs
        ]

    # Loads

    def _read(self, type: str, pointer: str, dtype: DType, constant: bool) -> str:
        return (self.out.pure if constant else self.out.value)(
            f"load {'volatile ' * self.volatile}{type}, ptr {pointer}, align {dtype.real.bytes}"
        )

    def _from_memory(self, dtype: DType, lanes: int, parts: Iterable[str]) -> Vec:
        if dtype is DType.BOOL:
            parts = [
                self.out.pure(f"icmp ne {register_type(DType.I8, lanes)} {part}, zeroinitializer") for part in parts
            ]
        return Vec(dtype, lanes, tuple(parts))

    def load_each(self, dtype: DType, pointers: Sequence[str], constant: bool = False) -> Vec:
        element, lanes, parts = element_type(dtype), len(pointers), []
        for part in range(part_count(dtype)):
            values = [self._read(element, self.advance(at, dtype.real, part), dtype, constant) for at in pointers]
            gathered = "poison"
            for lane, value in enumerate(values if lanes > 1 else ()):
                gathered = self.out.pure(
                    f"insertelement {_vector(lanes, element)} {gathered}, {element} {value}, i64 {lane}"
                )
            parts.append(gathered if lanes > 1 else values[0])
        return self._from_memory(dtype, lanes, parts)

    def load_span(self, dtype: DType, pointer: str, length: int, positions: Sequence[int], constant: bool) -> Vec:
        """Read `length` adjacent elements, and pick those at `positions`."""
        width, lanes = part_count(dtype), len(positions)
        type, last_start = _vector(lanes, element_type(dtype)), length * width - lanes
        if dtype.bytes == 1 and length > lanes and self.out.module.target.vector_bytes < 64:
            # Without a byte shuffle of two vectors, LLVM's own way with interleaved bytes is better.
            whole = _vector(length, "i8")
            picked = self.shuffle(whole, self._read_piece(whole, pointer, dtype, constant), "poison", positions)
            return self._from_memory(dtype, lanes, [picked])
        pieces: dict[int, str] = {}

        def source(at: int) -> tuple[str, int]:
            start = min(at - at % lanes, last_start)  # the last piece overlaps the one before, to stay inside
            if start not in pieces:
                pieces[start] = self._read_piece(type, self.advance(pointer, dtype.real, start), dtype, constant)
            return pieces[start], at - start

        parts = [self._pick(type, [source(at * width + part) for at in positions]) for part in range(width)]
        return self._from_memory(dtype, lanes, parts)

    def _read_piece(self, type: str, pointer: str, dtype: DType, constant: bool) -> str:
        if constant or self.out.module.target.vector_bytes != 32:
            return self._read(type, pointer, dtype, constant)
        # Else LLVM turns a load, a blend and a store into AVX2's masked store, which is very slow on AMD.
        return self.out.value(f"load volatile {type}, ptr {pointer}, align {dtype.real.bytes}")

    def _pick(self, type: str, sources: Sequence[tuple[str, int]]) -> str:
        """A vector whose lanes come from these lanes of others, by shuffles of two vectors at a time.

        Given one shuffle of a wider vector, LLVM would move each lane alone.
        """
        lanes = len(sources)
        while len(vectors := list(dict.fromkeys(vector for vector, _ in sources))) > 2:
            for pair in zip(vectors[::2], vectors[1::2], strict=False):
                joined = self._shuffle_pair(type, pair, sources)
                sources = [(joined, at) if each[0] in pair else each for at, each in enumerate(sources)]
        if list(sources) == [(vectors[0], at) for at in range(lanes)]:
            return vectors[0]
        return self._shuffle_pair(type, (*vectors, "poison")[:2], sources)

    def _interleave_halves(
        self, type: str, pair: Sequence[str], sources: Sequence[tuple[str, int]]
    ) -> list[tuple[str, int]]:
        """AVX2 shuffles quickly only within halves, or by whole halves. This does the first, and leaves the second."""
        half = len(sources) // 4
        runs = [sources[at : at + half] for at in range(0, len(sources), half)]
        low, high = (
            self.out.pure(f"freeze {type} {self._shuffle_pair(type, pair, [*runs[at], *runs[at + 2]])}")
            for at in (0, 1)
        )
        return [(vector, start + at) for start in (0, half) for vector in (low, high) for at in range(half)]

    def _shuffle_pair(self, type: str, pair: Sequence[str], sources: Sequence[tuple[str, int]]) -> str:
        picks = (pair.index(vector) * len(sources) + at if vector in pair else "poison" for vector, at in sources)
        return self.shuffle(type, pair[0], pair[1], picks)

    def can_mask(self, dtype: DType) -> bool:
        """AVX2's masked moves are slow on AMD, but no slower than a call or a move for each lane."""
        target = self.out.module.target
        return target.has_masks or (target.has("avx2") and dtype.real.bytes >= 4)

    def load_masked(self, dtype: DType, pointer: str, mask: Vec) -> Vec:
        """Idle lanes read nothing, and hold zero."""
        lanes, width = mask.lanes, part_count(dtype)
        type, suffix, active = self._masked(dtype, mask)
        callee = f"{type} @llvm.masked.load.{suffix}"
        self.out.module.declare(f"declare {callee}(ptr, i32, {_vector(lanes * width, 'i1')}, {type})")
        span = self.out.value(f"call {callee}(ptr {pointer}, i32 {dtype.real.bytes}, {active}, {type} zeroinitializer)")
        if width == 1:
            return self._from_memory(dtype, lanes, [span])
        return Vec(dtype, lanes, tuple(self.shuffle(type, span, "poison", range(at, 2 * lanes, 2)) for at in range(2)))

    def _masked(self, dtype: DType, mask: Vec) -> tuple[str, str, str]:
        """The type in memory, its spelling in an intrinsic's name, and the typed mask, with a bit for each part."""
        count, element, active = mask.lanes * part_count(dtype), element_type(dtype), mask.parts[0]
        if count > mask.lanes:
            active = self.shuffle(mask.type, active, "poison", (at // 2 for at in range(count)))
        spelling = {"float": "f32", "double": "f64"}.get(element, element)
        return _vector(count, element), f"v{count}{spelling}.p0", f"{_vector(count, 'i1')} {active}"

    def prefetch(self, pointer: str, size: int) -> None:
        self.out.module.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        for line in range(0, size, _CACHE_LINE):
            self.out.do(
                f"call void @llvm.prefetch.p0(ptr {self.advance(pointer, DType.U8, line)}, i32 0, i32 2, i32 1)"
            )

    # Stores

    def _to_memory(self, vec: Vec) -> list[str]:
        if vec.dtype is DType.BOOL:
            return [self.out.pure(f"zext {vec.typed} to {register_type(DType.I8, vec.lanes)}")]
        return list(vec.parts)

    def store_each(self, vec: Vec, pointers: Sequence[str]) -> None:
        element = element_type(vec.dtype)
        for lane, pointer in enumerate(pointers):
            for position, part in enumerate(self._to_memory(self.lane(vec, lane))):
                at = self.advance(pointer, vec.dtype.real, position)
                self.out.do(f"store {element} {part}, ptr {at}, align {vec.dtype.real.bytes}")

    def store_span(
        self, vecs: Sequence[Vec], pointer: str, reverse: bool = False, stream_mask: str | None = None
    ) -> None:
        """Interleave the vectors into adjacent elements. It bypasses the cache if `pointer & stream_mask` is zero."""
        out, dtype, lanes = self.out, vecs[0].dtype, vecs[0].lanes
        type, vector_bytes = _vector(lanes, element_type(dtype)), out.module.target.vector_bytes
        parts = [part for vec in vecs for part in self._to_memory(vec)]
        sources = [(part, lane) for lane in range(lanes)[:: -1 if reverse else 1] for part in parts]
        if len(parts) == 2 and not reverse and lanes * dtype.real.bytes == vector_bytes == 32:
            sources = self._interleave_halves(type, parts, sources)
        stores = [
            f"store {type} {self._pick(type, sources[at : at + lanes])}, ptr {self.advance(pointer, dtype.real, at)}"
            for at in range(0, len(sources), lanes)
        ]

        def emit(suffix: str) -> None:
            for store in stores:
                out.do(f"{store}, {suffix}")

        if not stream_mask or lanes * dtype.real.bytes % vector_bytes:
            emit(f"align {dtype.real.bytes}")
            return
        misfit = out.value(f"and i64 {out.value(f'ptrtoint ptr {pointer} to i64')}, {stream_mask}")
        streamed, cached, joined = out.fresh("streamed"), out.fresh("cached"), out.fresh("stored")
        out.branch(out.value(f"icmp eq i64 {misfit}, 0"), streamed, cached)
        for label, suffix in ((cached, dtype.real.bytes), (streamed, f"{vector_bytes}, !nontemporal !{{i32 1}}")):
            out.start_block(label)
            emit(f"align {suffix}")
            out.do(f"br label %{joined}")
        out.start_block(joined)

    def store_masked(self, vec: Vec, pointer: str, mask: Vec) -> None:
        dtype, lanes, (value, *imaginary) = vec.dtype, vec.lanes, self._to_memory(vec)
        if imaginary:
            value = self.shuffle(vec.type, value, imaginary[0], (at // 2 + at % 2 * lanes for at in range(2 * lanes)))
        type, suffix, active = self._masked(dtype, mask)
        callee = f"void @llvm.masked.store.{suffix}"
        self.out.module.declare(f"declare {callee}({type}, ptr, i32, {_vector(lanes * part_count(dtype), 'i1')})")
        self.out.do(f"call {callee}({type} {value}, ptr {pointer}, i32 {dtype.real.bytes}, {active})")

    def store_where(self, vec: Vec, pointer: str, mask: Vec) -> None:
        """Without a quick masked store, the mask chooses the way: none, the whole vector, or a trip for each bit."""
        out, target, word = self.out, self.out.module.target, f"i{mask.lanes}"
        if target.has_masks:
            self.store_masked(vec, pointer, mask)
            return
        bits, done = out.pure(f"bitcast {mask.typed} to {word}"), out.fresh("stored")

        @contextmanager
        def case(test: str) -> Iterator[None]:
            with out.when(out.pure(test)):
                yield
                out.jump_if("true", done)

        with out.when(out.pure(f"icmp ne {word} {bits}, 0")):
            with case(f"icmp eq {word} {bits}, -1"):
                self.store_span([vec], pointer)
            if self.can_mask(vec.dtype) and not target.cpu.startswith("znver"):
                self.store_masked(vec, pointer, mask)
            else:
                if self.can_mask(vec.dtype):  # on AMD, it takes as long as a trip for every second lane
                    out.module.declare(f"declare {word} @llvm.ctpop.{word}({word})")
                    count = out.pure(f"call {word} @llvm.ctpop.{word}({word} {bits})")
                    with case(f"icmp ugt {word} {count}, {mask.lanes // 4}"):
                        self.store_masked(vec, pointer, mask)
                self._store_set_lanes(vec, pointer, bits)
        out.do(f"br label %{done}")
        out.start_block(done)

    def _store_set_lanes(self, vec: Vec, pointer: str, bits: str) -> None:
        """There is at least one."""
        out, dtype, word, item = self.out, vec.dtype, f"i{vec.lanes}", f"i{8 * vec.dtype.bytes}"
        copy = out.stack_slot(f"[{vec.lanes * dtype.bytes} x i8]", _CACHE_LINE)
        self.store_span([vec], copy)
        entry, head, done, rest = out.block, out.fresh("lane"), out.fresh("done"), out.fresh()
        out.do(f"br label %{head}")
        out.start_block(head)
        left = out.value(f"phi {word} [{bits}, %{entry}], [%{rest}, %{head}]")
        out.module.declare(f"declare {word} @llvm.cttz.{word}({word}, i1)")
        lane = out.value(f"call {word} @llvm.cttz.{word}({word} {left}, i1 true)")
        lane = lane if word == "i64" else out.value(f"{'zext' if vec.lanes < 64 else 'trunc'} {word} {lane} to i64")
        element = out.value(f"load {item}, ptr {self.advance(copy, dtype, lane)}, align {dtype.real.bytes}")
        out.do(f"store {item} {element}, ptr {self.advance(pointer, dtype, lane)}, align {dtype.real.bytes}")
        out.do(f"%{rest} = and {word} {left}, {out.value(f'sub {word} {left}, 1')}")
        out.branch(out.value(f"icmp ne {word} %{rest}, 0"), head, done)
        out.start_block(done)
