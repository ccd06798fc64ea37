"""The kernel that writes a formula's value for each element."""

from collections.abc import Callable
from functools import lru_cache

from ..._formula.graph import READS, Node, Program, numbers_in
from ..._inputs.batch import Batch
from ..memory import Placeholder
from ..program import Builder, Step
from .formulas import effort_of, emit, lanes_for
from .ir import Value
from .tiles import Access, Reader, Strip, Tile, TileLoop, accesses_of
from .tiling import LANES, WORTH_TUNING, tiling_for


def write(builder: Builder, program: Program, batch: Batch, targets: list[Placeholder]) -> None:
    arrays = [*batch.named(program.operands), *targets]
    every, (formulas, numbers) = tuple(range(len(batch.shape))), program.template
    effort, steps = effort_of(program), tuple([x.steps for x in arrays])
    tiling = tiling_for(batch.shape, every, steps, 0, None, effort=effort)
    lanes = lanes_for(effort) if batch.size >= WORTH_TUNING else LANES
    kernel = _kernel(formulas, accesses_of(arrays, tiling), lanes)
    builder.steps.append(Step(kernel, tiling.units, [None, *arrays, *numbers, *tiling.table]))


@lru_cache(maxsize=256)
def _kernel(
    formulas: tuple[Node, ...], accesses: tuple[Access, ...], width: int
) -> Callable[..., None]:
    program, targets = Program(formulas), [f"target {at}" for at in range(len(formulas))]
    loop = TileLoop([*program.operands, *targets], accesses, numbers_in(formulas), True)
    spacings = dict(zip(program.operands, (each.spacing for each in accesses), strict=False))
    uniform = [x for x in program.nodes if x.op in READS and spacings[x.value] == 0]

    def write_tile(tile: Tile, _: Value) -> None:
        f, whole = loop.f, tile.length & -width
        # LLVM cannot tell that no store changes these, and would read them for every vector.
        shared = {x: Reader(tile.cursors, 1)(x) for x in uniform}
        for lanes, span in ((width, (0, whole, width)), (1, (whole, tile.length))):
            with f.loop(*span) as position:
                read = Strip(tile.cursors, tile.length).reader(position, lanes)
                values = emit(f, program, lanes, {}, read._replace(known=shared))
                for name, value in zip(targets, values, strict=True):
                    read.cursors[name].store(value)

    return loop.compiled(write_tile)
