"""The kernel that summarises tiles, printed from a batch's terms."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ..._formula import graph, pairs
from ..._formula import symbolic as xp
from ..._formula.graph import Node, Program
from ..._formula.reduction import Reduction
from ..._formula.symbolic import Symbol
from ..._formula.terms import Terms
from ..._typing import Shape
from . import integers
from .formulas import STORAGE, decode, emit, maximum
from .ir import Function, Operand, Value, Variable
from .jit import compile_function, cpu_features
from .tiling import HEADER, LANES, Tiling

Layout = tuple[Shape, str, tuple[int, ...]]  # An operand's shape, dtype and strides.

# Each reading about the last one's mean brings the pivot some 50 bits closer.
_MOST_READINGS = 4
_CACHE_LINE = 64


class Access(NamedTuple):
    """How a kernel loads the lanes of one operand."""

    dtype: str
    pattern: str  # "adjacent", "same" or "strided"


def accesses_of(layouts: Sequence[Layout], tiling: Tiling) -> tuple[Access, ...]:
    return tuple(
        Access(dtype, {0: "same", STORAGE[dtype][1]: "adjacent"}.get(stride, "strided"))
        for (_, dtype, _), stride in zip(layouts, tiling.lane_strides, strict=True)
    )


class Tile:
    """Loads from one tile. A position counts along the tile's reduced axis."""

    def __init__(self, kernel: "Kernel", starts: Sequence[Value], length: Value) -> None:
        self.kernel, self.starts, self.length = kernel, starts, length

    def address(self, index: int, position: Operand) -> Value:
        kernel = self.kernel
        along = kernel.lane_strides if kernel.lanes_are_reduced else kernel.step_strides
        return self.starts[index].offset(along[index] * position)

    def reader(
        self, position: Operand, lanes: int, in_integers: bool = False
    ) -> Callable[[Node], Value]:
        kernel = self.kernel
        for index, ahead in enumerate(kernel.prefetch_strides if lanes > 1 else ()):
            for line in range(0, lanes * STORAGE[kernel.accesses[index].dtype][1], _CACHE_LINE):
                self.address(index, position).offset(ahead + line).prefetch()

        def read(node: Node) -> Value:
            index = kernel.names.index(node.value)
            (dtype, pattern), start = kernel.accesses[index], self.address(index, position)
            kind, stride = STORAGE[dtype][0], kernel.lane_strides[index]
            if pattern == "strided":
                stored = kernel.f.vector(
                    [start.offset(stride * n).load(kind) for n in range(lanes)]
                )
            else:
                stored = start.load(kind, lanes if pattern == "adjacent" else 1)
            if in_integers and node.op == "operand":
                return integers.decode(stored, dtype)
            return decode(node.op, stored, dtype)

        return read


class Kernel:
    """kernel(table, counter, summaries, *operands): take units of tiles until none are left."""

    own_operands: tuple[str, ...] = ()  # They follow those of the terms.

    def __init__(self, terms: Terms, accesses: Sequence[Access], lanes_are_reduced: bool) -> None:
        self.terms, self.accesses, self.lanes_are_reduced = terms, accesses, lanes_are_reduced
        self.width = 1 if lanes_are_reduced else LANES  # How many slices a tile has.
        self.names = (*terms.operands, *self.own_operands)
        dtypes = {name: access.dtype for name, access in zip(self.names, accesses, strict=True)}
        self.in_integers = integers.suffice(terms, dtypes)
        self.pivots = [pairs.variable("pivot", index) for index in range(len(terms.centred))]
        # A term with no low part keeps the subtraction of one out of the loop.
        self.pivots = [
            pairs.single(pivot.high) if term.low.node is graph.ZERO else pivot
            for pivot, term in zip(self.pivots, terms.centred, strict=True)
        ]
        self.summands, self.maxima = terms.summands(self.pivots), terms.maxima(self.pivots)

        self.f = f = Function(["ptr"] * (3 + len(accesses)))
        table, counter, summaries, *self.operands = f.arguments
        count = len(accesses)
        numbers = [table.offset(8 * index).load("i64") for index in range(len(HEADER) + 3 * count)]
        self.header = header = dict(zip(HEADER, numbers, strict=False))
        strides, self.step_strides, self.prefetch_strides = (
            numbers[len(HEADER) + count * part :][:count] for part in range(3)
        )
        self.lane_strides = [
            f.lift({"same": 0, "adjacent": STORAGE[dtype][1]}.get(pattern, stride), "i64")
            for (dtype, pattern), stride in zip(accesses, strides, strict=True)
        ]
        self.grid = table.offset(8 * len(numbers))

        with f.forever() as leave_if:
            unit = counter.take_number()
            first = unit * header["tiles_per_unit"]
            leave_if(first >= header["tiles"])
            stop = f.intrinsic("smin", first + header["tiles_per_unit"], header["tiles"])
            with f.loop(first, stop) as number:
                self.add_tile(number, summaries.offset(unit * header["partial_bytes"]))

    def add_tile(self, number: Value, summary: Value) -> None:
        f, header = self.f, self.header
        lane, step, cell, *offsets = self.locate(number)
        remaining, owned = header["lane_length"] - lane, None
        if not self.lanes_are_reduced:
            # The last lanes step back to fill a vector, and keep only what is theirs.
            back = f.intrinsic("smax", LANES - remaining, 0)
            offsets = [at - back * s for at, s in zip(offsets, self.lane_strides, strict=True)]
            owned = f.vector([f.lift(index, "i64") for index in range(LANES)]) >= back
            remaining, cell = header["step_length"] - step, cell - back
        starts = [start.offset(at) for start, at in zip(self.operands, offsets, strict=True)]
        tile = Tile(self, starts, f.intrinsic("smin", remaining, header["tile_length"]))
        parts = self._summarise(tile)
        merge_into(self.terms.reduction, summary.offset(cell * 8), header["slices"], parts, owned)

    def locate(self, number: Value) -> list[Value]:
        """The lane index, step index, slice index and operand offsets at which a tile starts."""
        f = self.f
        rest = Variable(number)
        places = [Variable(f.lift(0, "i64")) for _ in range(3 + len(self.operands))]
        with f.loop(0, self.header["dimensions"]) as dimension:
            record = self.grid.offset(dimension * (8 * (1 + len(places))))
            tiles = record.load("i64")
            coordinate = rest.get() % tiles
            rest.set(rest.get() // tiles)
            for index, place in enumerate(places, start=1):
                place.set(place.get() + coordinate * record.offset(8 * index).load("i64"))
        return [place.get() for place in places]

    def _summarise(self, tile: Tile) -> list[Value]:
        """Both parts of each row of the tile's summary."""
        f, terms = self.f, self.terms
        totals = [xp.leaf("variable", ("total", index)) for index in range(len(self.summands))]
        maxima = [xp.leaf("variable", ("max", index)) for index in range(len(self.maxima))]
        pivots = self._first_scored(tile)
        readings = Variable(f.lift(1, "i64"))
        with f.forever() as leave_if:
            values = {name: pivot.get() for name, pivot in pivots.items()}
            results = zip(totals + maxima, self._read(tile, values), strict=True)
            values |= {symbol.node.value: result for symbol, result in results}
            [again] = emit(f, [terms.needs_recentring(totals)], self.width, values)
            leave_if(~again.any() | (readings.get() >= _MOST_READINGS))
            readings.set(readings.get() + 1)
            means = self._pivot_parts(terms.recentred(self.pivots, totals))
            for name, mean in zip(means, emit(f, means.values(), self.width, values), strict=True):
                pivots[name].set(f.select(again, mean, values[name]))
        rows = terms.rows(self.pivots, totals, maxima)
        return emit(f, [part for row in rows for part in row], self.width, values)

    def _pivot_parts(self, values: Sequence[pairs.Pair]) -> dict[Any, Symbol]:
        """`values`, by the names of the pivots' variables."""
        return {
            variable.node.value: part
            for pivot, value in zip(self.pivots, values, strict=True)
            for variable, part in zip(pivot, value, strict=True)
            if variable.node.op == "variable"
        }

    def _first_scored(self, tile: Tile) -> dict[Any, Variable]:
        f, terms = self.f, self._pivot_parts(self.terms.centred)
        pivots = {name: Variable(f.lift(0, lanes=self.width)) for name in terms}
        if not pivots:
            return pivots
        wanting, position = Variable(f.lift(True, "i1", self.width)), Variable(f.lift(0, "i64"))
        with f.forever() as leave_if:
            read = tile.reader(position.get(), self.width)
            found = emit(f, [self.terms.keep], self.width, {}, read)[0] & wanting.get()
            with f.when(found.any()):
                values = emit(f, terms.values(), self.width, {}, read)
                for pivot, value in zip(pivots.values(), values, strict=True):
                    pivot.set(f.select(found, value, pivot.get()))
            wanting.set(wanting.get() ^ found)
            position.set(position.get() + 1)
            leave_if(~wanting.get().any() | (position.get() >= tile.length))
        return pivots

    def _read(self, tile: Tile, pivots: dict[Any, Value]) -> list[Value]:
        """The totals of the summands, then the maxima, from one reading of the tile."""
        f, maxima = self.f, self.maxima
        varying = list(dict.fromkeys(s.node for s in self.summands if s.node.op != "constant"))
        factors = [node.args if node.op == "multiply" else (node, graph.ONE) for node in varying]
        program = Program([*(term.node for term in maxima), *itertools.chain(*factors)])

        def accumulate(initial: Sequence[Value], lanes: int, *positions: Operand) -> list[Value]:
            results = [Variable(value) for value in initial]
            with f.loop(*positions) as position:
                values = iter(emit(f, program, lanes, pivots, tile.reader(position, lanes)))
                for greatest in results[len(varying) :]:
                    greatest.set(maximum(f, greatest.get(), next(values)))
                for total in results[: len(varying)]:
                    total.set(f.intrinsic("fmuladd", next(values), next(values), total.get()))
            return [result.get() for result in results]

        # A running sum in a single register would wait for each addition before the next.
        lanes = 2 * LANES if self.lanes_are_reduced and "+avx512f" in cpu_features() else LANES
        neutral = [f.lift(x, lanes=lanes) for x in [0] * len(varying) + [-math.inf] * len(maxima)]
        if not self.lanes_are_reduced:
            results = accumulate(neutral, lanes, 0, tile.length)
        else:
            if self.in_integers:
                whole = tile.length & -integers.LANES
                reader = partial(tile.reader, lanes=integers.LANES, in_integers=True)
                results = integers.totals(f, varying, whole, reader)
            else:
                whole = tile.length & -lanes
                results = [
                    result.fold(operator.add if index < len(varying) else partial(maximum, f))
                    for index, result in enumerate(accumulate(neutral, lanes, 0, whole, lanes))
                ]
            results = accumulate(results, 1, whole, tile.length)

        sums = dict(zip(varying, results, strict=False))
        length = tile.length.convert("sitofp", "double")
        totals = [sums[s.node] if s.node in sums else length * s.node.value for s in self.summands]
        return [*totals, *results[len(varying) :]]


def _places(summary: Value, slices: Value, reduction: Reduction) -> list[Value]:
    return [summary.offset(slices * (8 * index)) for index in range(2 * len(reduction.rows))]


def merge_into(
    reduction: Reduction,
    summary: Value,
    slices: Value,
    parts: Sequence[Value],
    owned: Value | None = None,
) -> None:
    """Merge `parts` into the slices that start at `summary`, in a summary of so many `slices`."""
    lanes, places = parts[0].lanes, _places(summary, slices, reduction)
    sides = {"first": [place.load("double", lanes) for place in places], "second": parts}
    variables = {
        (name, *divmod(i, 2)): v for name, side in sides.items() for i, v in enumerate(side)
    }
    merged = emit(summary.function, reduction.merge, lanes, variables)
    for place, value in zip(places, merged, strict=True):
        place.store(value, owned)


@lru_cache(maxsize=512)
def tile_kernel(
    terms: Terms, accesses: tuple[Access, ...], lanes_are_reduced: bool
) -> Callable[..., None]:
    return compile_function(Kernel(terms, accesses, lanes_are_reduced).f)


@lru_cache(maxsize=512)
def merge_kernel(reduction: Reduction) -> Callable[..., None]:
    """kernel(summaries, count, slices): merge adjacent summaries into the first, in order."""
    f = Function(["ptr", "i64", "i64"])
    summaries, count, slices = f.arguments
    with f.loop(1, count) as index, f.loop(0, slices) as cell:
        target = summaries.offset(cell * 8)
        source = target.offset(index * slices * (16 * len(reduction.rows)))
        parts = [place.load("double") for place in _places(source, slices, reduction)]
        merge_into(reduction, target, slices, parts)
    return compile_function(f)
