"""The manual's table of two folders."""

import re
import runpy
import sys

import numpy as np
import pytest
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import xpmetrics as xpm
from tests.support import ROOT
from xpmetrics.torch import fid_network

pytestmark = pytest.mark.backends("torch")


def test_two_untidy_folders(alex_file, tmp_path, monkeypatch, capsys, rng):
    folders = [tmp_path / "truth", tmp_path / "restored"]

    def save(side, name, pixels):
        (path := folders[side] / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)

    expected, colour = {}, data.astronaut()[:40, :50]
    good = {"a": colour, "b": data.chelsea()[:64, :33], "deep/c": data.camera()[:35, :35]}
    for name, true in good.items():
        pred = true ^ rng.integers(0, 16, true.shape, np.uint8)
        save(0, f"{name}.png", true if true.ndim == 3 else true * np.uint16(257))
        save(1, f"{name}.BMP", pred)
        expected[name] = peak_signal_noise_ratio(true, pred)
    for name in ("alone", "broken", "cropped", "twice"):
        save(0, f"{name}.png", colour)
    save(1, "cropped.png", colour[1:])
    save(1, "twice.png", colour)
    save(1, "twice.jpg", colour)
    (folders[1] / "broken.png").write_bytes((folders[0] / "broken.png").read_bytes()[:300])
    (folders[1] / "notes.txt").write_text("not an image")

    monkeypatch.setattr(
        sys, "argv", ["perceptual.py", *map(str, folders), f"--weights={alex_file}"]
    )
    with pytest.raises(SystemExit, match="4 of 7 names were left out"):
        runpy.run_path(str(ROOT / "docs/examples/perceptual.py"), run_name="__main__")
    table, log = capsys.readouterr()
    rows = {x[:-40].strip(): [*map(float, x[-40:].split())] for x in table.splitlines()[1:]}
    expected["mean of 3"] = np.mean([*expected.values()])
    assert {name: rows[name][0] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert np.all(np.diff([rows[x] for x in ("95% from", "mean of 3", "95% to")], axis=0) > 0)
    for complaint in ("alone.*no images", "broken.*cannot read", "cropped.*39", "twice.*2 images"):
        assert re.search(complaint, log)
    assert "7/7" in log


def test_two_sets(inception_file, tmp_path, monkeypatch, capsys):
    sets = {"real": data.astronaut()[:80, :20], "generated": data.chelsea()[:100, :20]}
    sets = {name: x.reshape(-1, 20, 20, 3) for name, x in sets.items()}
    for name, images in sets.items():
        (tmp_path / name).mkdir()
        for index, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / name / f"{name}{index}.png")
    (tmp_path / "real" / "broken.png").write_text("not an image")

    options = ["--unpaired", f"--weights={inception_file}"]
    monkeypatch.setattr(sys, "argv", ["", *(str(tmp_path / name) for name in sets), *options])
    with pytest.raises(SystemExit, match="1 of 10 names were left out"):
        runpy.run_path(str(ROOT / "docs/examples/perceptual.py"), run_name="__main__")
    (heading, *lines), log = (text.splitlines() for text in capsys.readouterr())
    assert heading == "4 real and 5 generated images"
    found = {name: float(score) for name, score in map(str.split, lines)}
    network = fid_network(weights=inception_file)
    expected = xpm.precision_recall(*sets.values(), features=network, layout="NHWC")
    assert [*found] == ["fid", "kid", *expected]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert "10/10" in log[-1]
