"""`xpmetrics.torch.Metric` beside torchmetrics' own metric, through each part of its contract."""

import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torchmetrics import MeanSquaredError, MetricCollection, wrappers

import xpmetrics as xpm
from tests.streams.test_sharing import in_four_threads
from xpmetrics.torch import Metric

pytestmark = [pytest.mark.backends("torch"), pytest.mark.needs("torchmetrics")]

ZEROS, ONES = torch.zeros(4), torch.ones(4)
BATCHES = torch.rand(4, 2, 6, 2, generator=torch.Generator().manual_seed(0))


def ours(outputs=1, kind=Metric, **settings):
    return kind("mse", **({"axis": 0} if outputs > 1 else {}), **settings)


def theirs(outputs=1, kind=MeanSquaredError, **settings):
    return kind(num_outputs=outputs, **settings)


def history(metric, is_called):
    """All that two epochs show."""
    torch.manual_seed(0)
    seen = []
    for epoch in (BATCHES[:3], BATCHES[3:]):
        if isinstance(metric, wrappers.MetricTracker):
            metric.increment()
        for batch in epoch:
            if isinstance(metric, wrappers.MultitaskWrapper):
                batch = [{"task": x} for x in batch]
            seen += [(metric if is_called else metric.update)(*batch), metric.compute()]
            metric = copy.deepcopy(metric).to("cpu")
        metric.reset()
    return seen


WRAPPED = {
    "Running": lambda make: wrappers.Running(make(), 2),
    "Running by column": lambda make: wrappers.Running(make(2), 2),
    "Running in a collection": lambda make: MetricCollection(
        {str(n): wrappers.Running(make(), n) for n in (1, 2)}
    ),
    "BootStrapper": lambda make: wrappers.BootStrapper(make(), 3, sampling_strategy="multinomial"),
    "Classwise": lambda make: wrappers.ClasswiseWrapper(make(2), prefix="column"),
    "MinMax": lambda make: wrappers.MinMaxMetric(make()),
    "Multioutput": lambda make: wrappers.MultioutputWrapper(make(), 2),
    "Multitask": lambda make: wrappers.MultitaskWrapper({"task": make()}),
    "Tracker": lambda make: wrappers.MetricTracker(make(), maximize=None),
    "Lambda": lambda make: wrappers.LambdaInputTransformer(make(), torch.exp),
    "BinaryTarget": lambda make: wrappers.BinaryTargetTransformer(make(), 0.5),
    "arithmetic": lambda make: abs(1 - make() ** 0.5 / (make() + 2)) * make(2)[1],
    "on the CPU": lambda make: make(compute_on_cpu=True),
}


@pytest.mark.parametrize("is_called", [False, True])
@pytest.mark.parametrize("name", WRAPPED)
def test_every_wrapper(name, is_called):
    assert_close(*(history(WRAPPED[name](make), is_called) for make in (ours, theirs)))


def test_a_window_forgets():
    running = wrappers.Running(Metric("mse"), 2)
    for error in (9, 1, 3):
        running.update(error * ONES, ZEROS)
    assert running.half().set_dtype(torch.half).compute() == 5


class Scaled:
    def update(self, preds, target):
        super().update(10 * preds, 10 * target)


class Rooted:
    def compute(self):
        return super().compute().sqrt()


class InTwo:
    def update(self, preds, target):
        super().update(preds[:2], target[:2])
        super().update(2 * preds[2:], target[2:])


class WithState:
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.add_state("level", torch.tensor(0.0), "sum", persistent=True)

    def update(self, preds, target):
        super().update(preds, target)
        self.level += target.sum()

    def compute(self):
        return super().compute() / self.level


def pair(*mixins, **settings):
    return [
        make(kind=type("Subclass", (*mixins, base), {}), **settings)
        for make, base in ((ours, Metric), (theirs, MeanSquaredError))
    ]


# A second rank, whose batches are always the same as this one's.
TWICE = {"dist_sync_fn": lambda x, group: [x, x.detach()], "distributed_available_fn": lambda: True}


@pytest.mark.parametrize("settings", [{}, TWICE | {"dist_sync_on_step": True}], ids=["", "synced"])
@pytest.mark.parametrize("mixins", [(), (Scaled,), (Rooted,), (InTwo,), (Scaled, WithState)])
def test_a_subclass_gives_its_own_scores_and_gradients(mixins, settings):
    seen = []
    for metric in pair(*mixins, **settings):
        preds = BATCHES[0, 0].clone().requires_grad_()
        score = metric(preds, BATCHES[0, 1])
        total = metric.compute()
        assert metric.is_differentiable
        assert not total.requires_grad
        seen.append([score, torch.autograd.grad(score, preds), total])
        seen[-1] += [metric(*BATCHES[1]), metric.compute()]
    assert_close(*seen)


def test_a_subclass_keeps_its_own_states_through_merges_and_checkpoints():
    seen = []
    for metric, resumed in zip(pair(WithState), pair(WithState), strict=True):
        metric.update(*BATCHES[0])
        metric.persistent(True)
        resumed.load_state_dict(metric.state_dict())
        resumed.update(*BATCHES[1])
        resumed.merge_state(metric.metric_state)
        seen.append([resumed.compute(), history(wrappers.Running(metric, 2), False)])
    assert_close(*seen)


def test_a_batch_that_a_subclass_refuses_changes_nothing():
    metric = pair(Scaled)[0]
    metric(ONES, ZEROS)
    with pytest.raises(ValueError, match="shape"):
        metric(ONES[:3], ZEROS)
    assert (metric(3 * ONES, ZEROS), metric.compute()) == (900, 500)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_both_terms_of_a_loss_have_a_gradient(backend, is_compiled):
    preds, target = backend.asarray(torch.rand(2, 1, 1, 16, 16).numpy(), "float32")
    options, preds = {"data_range": 1, "layout": "NCHW"}, preds.requires_grad_()
    metric = Metric("ssim", **options)
    called = backend.jit(lambda p, t: metric(p, t)) if is_compiled else metric
    gradients = [
        torch.autograd.grad((preds - target).abs().mean() + 1 - score, preds)
        for score in (called(preds, target), xpm.ssim(target, preds, **options))
    ]
    assert_close(*gradients)
    assert not metric.clone().compute().requires_grad


def test_a_keyword_for_another_member_is_ignored():
    class Offset(MeanSquaredError):
        def update(self, preds, target, offset):
            super().update(preds + offset, target)

    collection = MetricCollection({"ours": Metric("mse"), "theirs": Offset()})
    keywords = {"offset": 1, "mask": torch.tensor([True, False])}
    collection.update(torch.tensor([1.0, 3.0]), ZEROS[:2], **keywords)
    scores = collection(preds=torch.tensor([1.0, 3.0]), target=ZEROS[:2], **keywords)
    assert scores == collection.compute() == {"ours": 1, "theirs": 10}


def test_metrics_that_differ_only_in_their_constants_form_no_group():
    make = partial(Metric, "mae")
    collection = MetricCollection({"a": make(weights=[1, 0]), "b": make(weights=[0, 1])})
    for errors in ([1.0, 1.0], [1.0, 5.0]):
        collection.update(torch.tensor(errors), ZEROS[:2])
    assert collection.compute() == {"a": 1, "b": 3}


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("make", [ours, theirs])
def test_a_distributed_checkpoint_resumes(make, tmp_path):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

    model, resumed = (torch.nn.ModuleDict({"metric": make(2)}) for _ in range(2))
    for each in (model, resumed):
        each["metric"].persistent(True)
    model["metric"].update(*BATCHES[0])
    checkpoint.save(get_model_state_dict(model), checkpoint_id=tmp_path)
    checkpoint.load(state := get_model_state_dict(resumed), checkpoint_id=tmp_path)
    set_model_state_dict(resumed, state)
    resumed["metric"].update(*BATCHES[1])
    assert_close(
        resumed["metric"].compute(), (BATCHES[:2, 0] - BATCHES[:2, 1]).square().mean((0, 1))
    )


def test_a_checkpoint_that_holds_a_dict_still_loads():
    accumulator, metric = xpm.Accumulator("mse"), Metric("mse")
    accumulator.update(ZEROS, 3 * ONES)
    metric.load_state_dict({"accumulator": accumulator.state_dict()})
    assert metric.compute() == 9


def test_a_state_on_another_device_than_the_module_is_synced_and_moved():
    metric = Metric("sse", **TWICE).to("meta")
    metric.update(ONES, ZEROS)
    assert metric.half().compute() == 8
    metric.sync_on_compute = metric._to_sync = False
    assert metric.to("meta").compute().is_meta


@pytest.mark.parametrize("mixins", [(), (Rooted,)])
def test_four_threads_lose_no_batch(mixins):
    metric, part = (type("Subclass", (*mixins, Metric), {})("count") for _ in range(2))
    batch = torch.zeros(10_000)
    part.update(batch, batch)
    steps = [metric.update, metric, lambda *_: metric.merge_state(part), metric]
    scores = in_four_threads(lambda i: (steps[i % 4](batch, batch), metric.compute())[0], 64)
    expected = (100, 800) if mixins else (10_000, 640_000)
    assert ({*map(float, scores[1::2])}, metric.compute()) == ({expected[0]}, expected[1])
    assert metric.update_count == 64


def test_log_dict_is_told_what_to_log():
    with pytest.raises(TypeError, match=r"pass it metric.compute\(\)"):
        Metric(["mse", "mae"]).items()
