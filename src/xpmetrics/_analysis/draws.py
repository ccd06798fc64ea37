"""How often each sample is drawn into each resample.

Draws are made on the host and follow from the seed, the resample's number and the number of
samples alone, so they are the same on every backend, in any order and on any number of threads.
"""

from typing import NamedTuple

import numpy as np

from .._typing import Array

# Counting within a stretch this long stays in cache, and an index into it is 14 raw random bits.
_STRETCH = 2**14


class Draws(NamedTuple):
    samples: int
    resamples: int
    seed: int

    def runs(self, length: int) -> list[range]:
        """The resamples' numbers, about `length` at a time."""
        every, length = range(self.resamples), max(1, length)
        return [every[start : start + length] for start in every[::length]]

    def counts(self, run: range) -> Array:
        """A row of `samples` multinomial counts for each resample, as floats."""
        counts = np.empty((len(run), self.samples))
        starts = np.arange(0, self.samples, _STRETCH)
        shares = np.minimum(_STRETCH, self.samples - starts) / self.samples
        for resample, row in zip(run, counts, strict=True):
            random = np.random.default_rng((resample, self.seed))
            for start, drawn in zip(starts, random.multinomial(self.samples, shares), strict=True):
                stretch = row[start : start + _STRETCH]
                if len(stretch) == _STRETCH:
                    bits = random.bit_generator.random_raw(drawn // 4 + 1).view(np.uint16)
                    picks = bits[:drawn] & (_STRETCH - 1)
                else:
                    picks = random.integers(len(stretch), size=drawn)
                stretch[:] = np.bincount(picks, minlength=len(stretch))
        return counts

    def picks(self, run: range) -> Array:
        """The same resamples, as a row of indices each."""
        every = np.tile(np.arange(self.samples, dtype=np.int32), len(run))
        return every.repeat(self.counts(run).astype(np.intp).ravel()).reshape(len(run), -1)
