"""Merging over the ranks of `torch.distributed`, a `torchmetrics.Metric`, and ready networks."""

from typing import TYPE_CHECKING, Any

from ._metrics.vision.networks import dists_network, fid_network, lpips_network
from ._streams.ranks import merge_ranks

if TYPE_CHECKING:
    from ._streams.torch_metric import Metric

__all__ = ["Metric", "dists_network", "fid_network", "lpips_network", "merge_ranks"]


def __getattr__(name: str) -> Any:
    if name != "Metric":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._streams.torch_metric import Metric  # Only this needs torchmetrics.

    return Metric
