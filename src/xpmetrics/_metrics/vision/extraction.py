"""Feeding images to a network, a few at a time and before the input gate.

The network is no part of a plan, which would keep it alive. It comes among a call's arrays.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from ..._backends import Backend, backend_of
from ..._formula.terms import HIDDEN
from ..._inputs.families.images import WITHIN_IMAGE, DataRange, Images, Pictures, range_of
from ..._inputs.gate import read_arrays
from ..._plan.images import SIDES
from ..._typing import Array, ArrayLike, Arrays

# In one call of a network. VGG16's feature maps of both sides take 1 kB for each pixel.
_MOST_PIXELS_ON_HOST, _MOST_PIXELS, _MOST_IMAGES = 2**17, 2**21, 64


class Pretrained:
    """A network that is given RGB images from 0 to 1 as NCHW, whatever a call's layout."""

    quantizes: ClassVar[bool] = False  # Whether it clips and rounds them to 256 levels.


def read_images(values: Arrays) -> tuple[Backend, Arrays]:
    """The sides that are given, and any `data_range` that is an array."""
    given = {name: values.get(name) for name in (*SIDES, "data_range")}
    backend, arrays = read_arrays(given, dict.fromkeys(SIDES, 0))
    if backend.is_chunked:
        raise TypeError("features takes no Dask arrays; add each chunk to an Accumulator")
    if (
        backend.takes_operators()
    ):  # It could not see the network's weights, so it must break its graph.
        raise ValueError("features runs outside torch.compile's graph; leave out fullgraph=True")
    if any(backend.xp.any(arrays[name]) for name in HIDDEN if name in arrays):
        raise ValueError(
            "a network sees every pixel, so features takes no masked arrays; fill them"
        )
    return backend, arrays


class Feed:
    """One side's images as a network takes them: a first axis, and then those of `within`."""

    def __init__(
        self,
        network: Callable[[Any], Any],
        backend: Backend,
        arrays: Arrays,
        side: str,
        layout: str | None,
        data_range: DataRange,
    ) -> None:
        self._network, self._backend, self._is_truth = network, backend, side == "y_true"
        self._range, images = range_of(data_range), arrays[side]
        letters = "".join(Images(layout=layout).letters(tuple(images.shape)))
        if "C" not in letters:
            images, letters = backend.xp.expand_dims(images, axis=0), "C" + letters
        counting = [x for x in letters if x not in WITHIN_IMAGE]
        self.within = "".join(x for x in letters if x in WITHIN_IMAGE)
        self.counts = tuple([images.shape[letters.index(x)] for x in counting])
        self._widths = None
        if isinstance(network, Pretrained):
            self._check(arrays, side, Pictures(layout=layout, data_range=data_range))
            self.within = "CHW"
        images = backend.xp.permute_dims(
            images, tuple(map(letters.index, [*counting, *self.within]))
        )
        size = tuple(images.shape[len(counting) :])
        self._images = backend.xp.reshape(images, (math.prod(self.counts), *size))
        self._pixels = math.prod([n for n, x in zip(size, self.within, strict=True) if x != "C"])

    def _check(self, arrays: Arrays, side: str, family: Pictures) -> None:
        backend, widths = self._backend, arrays.get("data_range")
        if "D" in self.within:
            raise ValueError(
                f"this network takes images, but layout={family.layout!r} has a D; give that axis "
                "another letter to score each slice"
            )
        family.check_range(widths, *(backend.dtype_name(arrays[x]) for x in SIDES if x in arrays))
        alone = dict.fromkeys(SIDES, arrays[side]) | (
            {} if widths is None else {"data_range": widths}
        )
        batch = family.arrange(backend, alone)
        family.check_channels(batch, (1, 3), "this network takes RGB or grey images")
        if widths is not None:
            each = backend.xp.broadcast_to(
                batch.operands["data_range"], (*batch.shape[:-4], 1, 1, 1, 1)
            )
            self._widths = backend.xp.reshape(each, (math.prod(self.counts), 1, 1, 1))

    def __iter__(self) -> Iterator[Any]:
        """What the network gives for each few images."""
        for part in parts_of(self._backend, self._images, self._pixels):
            images = self._images[part, ...]
            is_pretrained = isinstance(self._network, Pretrained)
            yield self._network(self._from_0_to_1(images, part) if is_pretrained else images)

    def _from_0_to_1(self, images: Array, part: slice) -> Array:
        backend, xp, (low, width) = self._backend, self._backend.xp, self._range
        dtype = "float64" if backend.dtype_name(images) == "float64" else "float32"
        images = backend.cast(images, dtype)
        if self._widths is None:
            images = (images - low) / width
        else:
            widths = backend.cast(self._widths[part, ...], dtype)
            is_width = (widths > 0) & xp.isfinite(widths)
            images = images / xp.where(is_width, widths, xp.full_like(widths, math.nan))
        if not (self._is_truth and getattr(self._network, "quantizes", False)):
            return images
        # A truth that rounds to no level shows that the clipping is to the wrong range.
        return xp.where(xp.abs(images - 0.5) <= 128 / 255, images, xp.full_like(images, math.nan))


def parts_of(backend: Backend, images: Array, pixels: int) -> list[slice]:
    """Of the first axis. Autograd or a compiler would hold all the parts at once anyway."""
    count, most = images.shape[0], _MOST_PIXELS_ON_HOST if backend.is_host else _MOST_PIXELS
    step = min(most // max(pixels, 1), _MOST_IMAGES) if backend.has_values(images) else count
    step = max(step, 1)
    return [slice(start, min(start + step, count)) for start in range(0, max(count, 1), step)]


def joined(parts: list[ArrayLike], home: Backend) -> Array:
    """Along the first axis. Arrays of another library than the images' come to the host."""
    arrays = [read_arrays({"features": part}, {})[1]["features"] for part in parts]
    owner = backend_of(arrays[0])
    assert owner is not None
    whole = arrays[0] if len(arrays) == 1 else owner.xp.concat(arrays, axis=0)
    if owner.name == home.name:
        return whole
    whole = owner.detach(whole)
    return owner.to_numpy(
        owner.cast(whole, "float32") if "16" in owner.dtype_name(whole) else whole
    )
