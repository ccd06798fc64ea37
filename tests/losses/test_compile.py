"""Under `torch.compile`, the fused kernels run as operators, and give what an eager call does."""

import warnings
from functools import partial

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils.checkpoint import checkpoint

import xpmetrics as xpm
from tests.cuda import emulator
from tests.support.oracle import bind_all
from tests.support.processes import run_python
from tests.support.reference import GENERAL, sample
from tests.vision.test_table import CASES
from xpmetrics._backends import backend_of
from xpmetrics._bridges.torch import Node
from xpmetrics._bridges.torch_compile import _Call
from xpmetrics.torch import Metric

pytestmark = [pytest.mark.backends("torch"), pytest.mark.needs("llvmlite", "scipy")]

IMAGES = {"layout": "NCHW", "data_range": 1.0}
WINDOWS = {"window_size": 3, **IMAGES}
LOSSES = {
    "mse": xpm.mse,
    "r2": partial(xpm.r2, axis=(2, 3)),
    "median": xpm.median_absolute_error,
    "evaluate": lambda t, p: xpm.evaluate(t, p, ["mae", "ssim"], **WINDOWS)["ssim"],
    "ssim": partial(xpm.ssim, reduction="none", **WINDOWS),
    "reflect": partial(xpm.ssim, padding="reflect", **WINDOWS),
    "ms_ssim": partial(xpm.ms_ssim, scale_weights=[0.4, 0.6], **WINDOWS),
    "map": partial(xpm.ssim_map, padding="zeros", crop=1, **WINDOWS),
}
VIEWS = {
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "cropped": lambda x: x[..., 1:, 2::2],
    "broadcast": lambda x: x[:1].expand(x.shape),
    "half": lambda x: x.bfloat16(),
}
assert_same = partial(torch.testing.assert_close, rtol=0, atol=0, equal_nan=True)


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    monkeypatch.delenv("XPMETRICS_ENGINE", raising=False)
    torch.compiler.reset()


@pytest.fixture
def images(backend, rng):
    def images(shape=(2, 3, 12, 19)):
        true = rng.random(shape)
        return [backend.asarray(x, "float32") for x in (true, true + rng.normal(0, 0.1, shape))]

    return images


def with_gradients(loss, *arrays):
    leaves = [x.detach().requires_grad_() for x in arrays]
    score = loss(*leaves)
    return score, torch.autograd.grad(score, leaves, torch.ones_like(score), materialize_grads=True)


def watched(function, **options):
    """`function` compiled, and a list that fills with the operations in its graphs."""
    operations = []

    def note(graph, _):
        operations.extend(str(node.target) for node in graph.graph.nodes)
        return make_boxed_func(graph)

    compiler = aot_autograd(fw_compiler=note)
    return torch.compile(function, fullgraph=True, backend=compiler, **options), operations


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_one_graph_has_the_eager_bits_at_every_size(images, loss):
    compiled, operations = watched(lambda t, p: loss(t, p), dynamic=True)
    for at, shape in enumerate([(2, 3, 12, 19), (5, 3, 40, 9), (4, 3, 300, 300)]):
        pair = images(shape)
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            assert_same(with_gradients(compiled, *pair), with_gradients(loss, *pair))
    assert {"xpmetrics.forward.default", "xpmetrics.backward.default"} <= {*operations}
    assert not [name for name in operations if name.startswith(("aten.mul", "aten.sum"))]


@pytest.mark.parametrize("name", ["ms_ssim", "reflect", "map"])
def test_on_each_fused_engine(images, fused, name):
    loss, pair = LOSSES[name], images()
    compiled, _ = watched(lambda t, p: loss(t, p))
    assert_same(with_gradients(compiled, *pair), with_gradients(loss, *pair))
    assert_same(compiled(*pair), loss(*pair))


def test_every_metric_has_the_shape_and_dtype_that_was_promised(backend, rng):
    def scores(t, p, ids):
        found = {label: each(t, p, axis=1) for label, each in metrics.items()}
        found.update(xpm.evaluate(t, p, ["mae", "r2"], average_over=0, group_ids=ids, num_groups=3))
        for case, pair in zip(CASES, pictures, strict=True):
            own = case.scores(*pair, reduction="none")
            found.update({f"{len(found)} {label}": score for label, score in own.items()})
        return found

    def checked(graph, _):
        promised = [node.meta["example_value"] for node in graph.graph.output_node().args[0]]

        def run(*arguments):
            found = graph(*arguments)
            assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in promised]
            return found

        return run

    metrics = bind_all(backend, GENERAL)
    pictures = [[backend.asarray(x, "float32") for x in case.data(rng)[:2]] for case in CASES]
    arrays = [*map(backend.asarray, (*sample(rng, (4, 9)), rng.integers(0, 3, 4)))]
    torch.compile(scores, fullgraph=True, backend=checked)(*arrays)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_inductor_gets_the_strides_that_were_promised(images, view):
    def loss(t, p):
        return LOSSES["ms_ssim"](t, p)

    pair = [*map(view, images())]
    compiled = torch.compile(loss, fullgraph=True)
    assert_same(with_gradients(compiled, *pair), with_gradients(loss, *pair))


@pytest.mark.parametrize("name", ["ms_ssim", "reflect"])
def test_inductor_may_reuse_memory_and_compute_again(images, name):
    def loss(t, p):
        first = LOSSES[name](t, p * 0.5)
        return first + checkpoint(LOSSES[name], t, p * 0.25, use_reentrant=False)

    compiled, pairs = torch.compile(loss, fullgraph=True), [images(), images()]
    scores = [compiled(t, p.requires_grad_()) for t, p in pairs]
    for score, (t, p) in 2 * [*zip(scores, pairs, strict=True)]:
        found = torch.autograd.grad(score, p, retain_graph=True)
        assert_same(found, torch.autograd.grad(loss(t, p), p))


@pytest.mark.parametrize("name", ["ms_ssim", "reflect"])
def test_hooks_may_store_the_saved_tensors_otherwise(images, name):
    loss, pair = LOSSES[name], images()
    compiled, _ = watched(lambda t, p: loss(t, p))
    expected = with_gradients(loss, *pair)
    assert_same(with_gradients(compiled, *pair), expected)
    checkpointed = partial(checkpoint, compiled, use_reentrant=False)
    assert_same(with_gradients(checkpointed, *pair), expected)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
        assert_same(with_gradients(compiled, *pair), expected)


@pytest.mark.backends("torch", gpu=False)
@pytest.mark.parametrize("name", ["ms_ssim", "reflect"])
def test_the_backward_pass_does_not_score_again(images, name, monkeypatch):
    def without_forward(opaque, *arguments):
        if run := lowered(opaque, *arguments):
            monkeypatch.setattr(run, "forward", None)
        return run

    (t, p), lowered = images(), _Call.lowered
    score = torch.compile(lambda t, p: LOSSES[name](t, p), fullgraph=True)(t, p.requires_grad_())
    monkeypatch.setattr(_Call, "lowered", without_forward)
    monkeypatch.setattr(_Call, "in_stages", None)
    score.backward()


def test_an_operator_falls_back_when_it_runs(images, monkeypatch):
    loss, pair = LOSSES["ssim"], images()
    compiled, _ = watched(lambda t, p: loss(t, p))
    with_gradients(compiled, *pair)
    monkeypatch.setattr(Node, "backward", lambda *_: None)
    assert_same(with_gradients(compiled, *pair), with_gradients(loss, *pair))
    monkeypatch.setenv("XPMETRICS_ENGINE", "portable")
    assert_same(with_gradients(compiled, *pair), with_gradients(loss, *pair))


def test_weights_get_a_gradient_and_a_mask_gets_zeros(images):
    def loss(t, p, weights, mask):
        return xpm.rmse(t, p, weights=weights, mask=mask)

    t, p = images()
    arrays = t, p, t[:1, :, :1], t.round()
    assert_same(with_gradients(watched(loss)[0], *arrays), with_gradients(loss, *arrays))


def test_bad_input_has_its_own_message(images):
    compiled = torch.compile(lambda t, p: xpm.ssim(t, p, **IMAGES), backend="aot_eager")
    with pytest.raises(ValueError, match="are too small"):
        compiled(*images((1, 1, 5, 5)))
    with pytest.raises(ValueError, match="layout 'NCHW' does not fit"):
        compiled(*images((20, 20)))


def test_a_metric_adds_and_scores_with_operators(images):
    ours, eager, pair = Metric("ssim", **WINDOWS), Metric("ssim", **WINDOWS), images()
    compiled, operations = watched(lambda p, t: ours(p, t))
    for _ in range(2):
        assert_same(with_gradients(compiled, *pair), with_gradients(eager, *pair))
    assert_same(ours.compute(), eager.compute())
    assert operations.count("xpmetrics.forward.default") == 4


def test_a_refused_batch_leaves_the_state(images):
    accumulator, (t, p) = xpm.Accumulator("mse", axis=0), images((4, 3))
    step, _ = watched(lambda t, p: accumulator.update(t, p))
    with torch.inference_mode():
        step(t, p)
        with pytest.raises(ValueError, match="must match between batches"):
            step(*images((4, 2)))
    assert_same(accumulator.compute()["mse"], xpm.mse(t, p, axis=0))


def test_transforms_and_export_are_traced(images):
    class Loss(torch.nn.Module):
        def forward(self, t, p):
            return xpm.rmse(t, p)

    def transformed(t, p):
        return torch.vmap(xpm.rmse)(t, p), torch.func.grad(xpm.rmse)(t, p)

    pair = images((3, 5))
    torch.testing.assert_close(watched(transformed)[0](*pair), transformed(*pair))
    for strict in (False, True):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            exported = torch.export.export(Loss(), (*pair,), strict=strict)
        assert not [node for node in exported.graph.nodes if "xpmetrics" in str(node.target)]
        torch.testing.assert_close(exported.module()(*pair), xpm.rmse(*pair))


@pytest.mark.backends("torch", gpu=False)
def test_another_process_may_give_a_token_another_meaning(tmp_path):
    code = """
        import torch, xpmetrics as xpm
        t = torch.arange(6.0).reshape(2, 3)
        score = lambda t, p: xpm.{}(t, p, axis={})
        assert torch.equal(torch.compile(score)(t, t * 3), score(t, t * 3))
    """
    for call in [("mse", 0), ("mae", 1), ("mae", None)]:
        run_python(code.format(*call), timeout=600, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))


@pytest.mark.backends("torch", gpu=False)
@pytest.mark.needs("cuda")
def test_a_compiled_reset_clears_the_state_on_a_gpu():
    accumulator, t = xpm.Accumulator("mae"), torch.zeros(3)
    with emulator.emulated_gpu(t):
        accumulator.update(t, t + 1)
        torch.compile(lambda: accumulator.reset(), fullgraph=True, backend="aot_eager")()
        assert accumulator.state_dict() == xpm.Accumulator("mae").state_dict()
        accumulator.update(t, t + 3)
        assert accumulator.compute()["mae"] == 3


@pytest.mark.backends("torch", gpu=False)
@pytest.mark.needs("cuda")
def test_nothing_waits_for_a_gpu_while_it_captures(images, monkeypatch):
    def step():
        score = compiled(t, p.requires_grad_())
        return score, torch.autograd.grad(score, p, cotangent)

    compiled, _ = watched(lambda t, p: LOSSES["ssim"](t, p))
    (t, p), cotangent = images(), torch.ones(2)
    with emulator.emulated_gpu(t) as gpu:
        step()  # As the warm-up before a capture does.
        monkeypatch.setattr(backend_of(t), "to_numpy", None)
        with gpu.graph() as replay:
            found = step()
        t.mul_(0.5)
        replay()
        assert_same(found, step())
