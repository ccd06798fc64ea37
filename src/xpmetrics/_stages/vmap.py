"""A trace for a stack of inputs, in which every stage keeps one more axis."""

import math
from collections.abc import Sequence

from .._engines.memory import ITEM_SIZES, Buffer, Placeholder
from .._engines.tasks import INITIAL
from .reduce import Reduce
from .stage import Equation, Map
from .trace import Trace


def vmapped(trace: Trace, are_stacked: Sequence[bool], size: int) -> Trace:
    """`trace` for `size` calls at once.

    Each result, and each stacked argument, has a new first axis. The arguments must be in C order.
    """
    pairs = zip(trace.arguments.values(), are_stacked, strict=True)
    shared = {x.buffer for x, is_stacked in pairs if not is_stacked}
    stacks: dict[Buffer, Buffer] = {}

    def lifted(x: Placeholder) -> Placeholder:
        if (own := x.buffer) in shared:
            return x[None]
        if own not in stacks:
            step = math.prod(own.shape) * ITEM_SIZES[own.dtype]
            stacks[own] = Buffer((size, *own.shape), own.dtype, (step, *own.strides), own.is_state)
        strides = (stacks[own].strides[0], *x.strides)
        return Placeholder(
            stacks[own], (size, *x.shape), strides, x.offset, x.twin and lifted(x.twin)
        )

    given = {name: x if x.buffer in shared else lifted(x) for name, x in trace.arguments.items()}
    found = Trace(trace.target, given)
    found.obstacles = trace.obstacles

    def swapped(x: Placeholder, axis: int) -> Placeholder:
        """A view with the first axis moved to `axis`."""
        return found.xp.permute_dims(x, (*range(1, axis + 1), 0, *range(axis + 1, x.ndim)))  # type: ignore[no-any-return]

    for stage, batch, results in trace.equations:
        batch = batch._replace(
            backend=found,
            operands={name: lifted(x) for name, x in batch.operands.items()},
            shape=(size, *batch.shape),
            reduced=tuple([axis + 1 for axis in batch.reduced]),
            averaged=(),
        )
        targets, groups = [*map(lifted, results)], int(batch.num_groups is not None)
        is_state = [isinstance(stage, Reduce) and stage.gives_state(batch)] + [False] * len(results)
        if isinstance(stage, Map) or not (groups or is_state[0]):
            found.equations.append(Equation(stage, batch, targets))
            continue
        # A kernel puts a state's rows, and any groups, before the slices.
        if held := batch.operands.get(INITIAL):
            batch.operands[INITIAL] = Placeholder.empty(stage.types(batch)[0].shape)
            found.overwrite(batch.operands[INITIAL], swapped(held, 2 + groups))
        for target, x, has_rows in zip(targets, stage.trace(found, batch), is_state, strict=False):
            found.overwrite(swapped(target, 2 * has_rows + groups), x)
    for key, result in trace.results.items():
        found.results[key] = result and lifted(result)
        if result and result.buffer in shared:  # An argument that is returned as it came.
            found.results[key] = stack = Placeholder.empty((size, *result.shape), result.dtype)
            found.overwrite(stack, lifted(result))
    return found
