"""Formulas that give an array, with a value for each element."""

from .._caching import cached_on_owner
from .._formula.graph import Program
from .._inputs.batch import Batch
from .._typing import Array
from .lowering import apply
from .stage import Map


def mapped(program: Program, batch: Batch) -> list[Array]:
    """Each output of a program on the operands of `batch`. A constant stays a Python value.

    An array may have length 1 along an axis on which it does not vary.
    """
    operands = {name: batch.operands[name] for name in program.operands}
    lengths = zip(batch.shape, *(x.shape for x in operands.values()), strict=True)
    shape = tuple([n if any(each != 1 for each in own) else 1 for n, *own in lengths])
    found = iter(
        apply(_varying(program), batch._replace(operands=operands, shape=shape)) if operands else ()
    )
    return [node.value if node.op == "constant" else next(found) for node in program.outputs]


@cached_on_owner
def _varying(program: Program) -> Map:
    return Map(Program(node for node in program.outputs if node.op != "constant"))
