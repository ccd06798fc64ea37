"""What the ranks in `test_ranks.py` run. They are forked, so that PyTorch is imported once."""

import json
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import xpmetrics as xpm
from xpmetrics.torch import Metric, merge_ranks


def three_ranks(folder):
    torch.multiprocessing.start_processes(_rank, (folder,), nprocs=3, start_method="fork")


def _rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=60), 3, rank)
    warnings.simplefilter("ignore", UserWarning)  # torchmetrics', on the rank with no batch.
    truth = torch.arange(1.0, 7.0, dtype=torch.float64).split([0, 4, 2])[rank]
    metrics = ["nrmse", "r2", "max_error", "count"]
    accumulator = xpm.Accumulator(metrics, normalization="mean")
    metric = Metric(metrics, normalization="mean")
    if rank:
        accumulator.update(truth, truth + 1)
        metric.update(truth + 1, truth)

    with torch.inference_mode():
        seen = {"once": merge_ranks(accumulator).compute()}
    seen["twice"] = merge_ranks(accumulator).compute()
    merged = merge_ranks(accumulator)
    seen["merged again"] = merge_ranks(merged).compute()
    merged.update(truth, truth)
    with pytest.raises(ValueError, match="would count more than once"):
        merge_ranks(merged)
    seen["metric"] = metric.compute()
    assert all(isinstance(x, torch.Tensor) for scores in seen.values() for x in scores.values())
    seen["own"] = accumulator.compute()

    metric.update(torch.tensor([2.0]), torch.tensor([1.0]))
    seen["metric later"] = metric.compute()
    on_step = Metric("sse", dist_sync_on_step=True)
    seen["step"] = {"batch": on_step(torch.tensor([1.0 + rank]), torch.zeros(1))}
    seen["step"]["total"] = on_step.compute()

    pair = dist.new_group([0, 2])
    in_stages = accumulator if rank == 1 else merge_ranks(accumulator, pair)
    seen["pair"], seen["in stages"] = in_stages.compute(), merge_ranks(in_stages).compute()
    with pytest.raises(ValueError, match="rank 2 has other metrics"):
        merge_ranks(xpm.Accumulator("mae" if rank == 2 else "mse"))
    _refuse_a_dtensor()

    numbers = {name: {k: float(x) for k, x in scores.items()} for name, scores in seen.items()}
    with open(f"{folder}/{rank}.json", "w") as file:
        json.dump(numbers, file)
    dist.destroy_process_group()


def _refuse_a_dtensor():
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    sharded = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (3,)), [Shard(0)])
    with pytest.raises(TypeError, match=r"DTensor.*merge_ranks"):
        xpm.Accumulator("mse").update(sharded, sharded)


def validate(folder):
    """Prints what Lightning logs on one process and on two."""
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))
            self.mse, self.rmse = Metric("mse"), Metric("rmse")

        def on_validation_epoch_start(self):
            self.rows_seen = 0

        def validation_step(self, batch):
            x, y = batch
            # The sampler deals rows to the ranks in turn, and repeats some at the very end.
            turn = self.rows_seen + torch.arange(len(y))
            self.rows_seen += len(y)
            is_new = turn * self.trainer.world_size + self.global_rank < len(rows)
            self.mse.update(self.scale * x, y, sample_weight=is_new)
            self.rmse(self.scale * x, y, sample_weight=is_new)
            self.log_dict({"mse": self.mse, "rmse": self.rmse})

    rows = torch.utils.data.TensorDataset(torch.tensor([3.0, 0, 0]), torch.zeros(3))
    logged = []
    for settings in ({"devices": 2, "strategy": "ddp_fork"}, {"devices": 1}):
        trainer = lightning.Trainer(
            accelerator="cpu",
            logger=False,
            enable_progress_bar=False,
            default_root_dir=folder,
            **settings,
        )
        logged += trainer.validate(Model(), torch.utils.data.DataLoader(rows), verbose=False)

    model = Model()
    model.mse.persistent(True)
    model.mse.update(torch.tensor([4.0]), torch.zeros(1))
    trainer.strategy.connect(model)
    trainer.save_checkpoint(f"{folder}/last.ckpt")
    resumed = Model.load_from_checkpoint(f"{folder}/last.ckpt", weights_only=True)
    assert resumed.mse.compute() == 16
    print(json.dumps(logged))
