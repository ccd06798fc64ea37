"""What the CUDA engine costs the host, on a stand-in for the driver whose launches do nothing."""

import sys
from functools import partial
from unittest import mock

import xpmetrics as xpm
from benchmarks.core import FIVE
from benchmarks.harness import OURS

DEFAULT = sys.platform == "linux"
ON_CPU = "an update on the CPU"


def run(report):
    import torch

    from tests.cuda import emulator
    from xpmetrics._backends import backend_of
    from xpmetrics._engines import cuda

    def updater(metrics, shape, **options):
        truth = torch.rand(shape)
        update = partial(xpm.Accumulator(metrics, **options).update, truth, truth + 0.1)
        update(), update()
        return update

    def launches(update):
        with emulator.setting("launches", 0):
            update()
            return emulator.variable("launches").value

    with (
        emulator.emulated_gpu(torch.zeros(1), guarded=False),
        emulator.setting("mode", 1),
        mock.patch.object(cuda, "verdict", lambda *_: True),
    ):
        five = updater(FIVE, report.size(2**24))
        report.figure("update, five, 2^24 values", launches(five), "launch", at_most=1)
        images = updater(["psnr", "ssim"], (8, 3, 256, 256), layout="NCHW", data_range=1.0)
        report.figure("update, psnr and ssim", launches(images), "launches", at_most=3)

        # PyTorch leaves its context current, so no launch has to switch to it.
        cuda.driver.driver.cuCtxPushCurrent(cuda.card(0).context)
        calls = {OURS: updater(FIVE, 4096), "large": five}
        # Another length, since the two engines share one cache of signatures here.
        with mock.patch.multiple(backend_of(torch.zeros(1)), is_host=True, gpu=None):
            calls[ON_CPU] = updater(FIVE, 1000)
        race = report.race(calls, rounds=15)
        cuda.driver.driver.cuCtxPopCurrent()
    report.within("host time, update, five, 4,096 values", race, ON_CPU, at_most=1.5)
    report.within("host time, update, five, 2^24 values", race, ON_CPU, ours="large", at_most=1.5)
