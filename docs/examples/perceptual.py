"""PSNR, SSIM, LPIPS and DISTS of the images in one folder against their namesakes in another.

    python perceptual.py truth/ restored/ [--network vgg] [--weights FILE]
    python perceptual.py real/ generated/ --unpaired [--weights FILE]

With `--unpaired`, the folders are scored as sets, by FID, KID, precision and recall. It needs the
extra `networks`, and the first run downloads the networks' weights.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

import xpmetrics as xpm
from xpmetrics.torch import dists_network, fid_network, lpips_network

PAIRED, UNPAIRED = ["psnr", "ssim", "lpips", "dists"], ["fid", "kid", "precision_recall"]


def images_in(folder):
    """Each name's files. The suffix is no part of it, so that `a.png` pairs with `a.jpg`."""
    found = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in Image.registered_extensions() and path.is_file():
            found.setdefault(path.relative_to(folder).with_suffix("").as_posix(), []).append(path)
    return found


def read(paths, folder):
    """The one image among `paths`, upright, as RGB from 0 to 1."""
    if len(paths) != 1:
        raise ValueError(f"{len(paths) or 'no'} images of that name in {folder}")
    try:
        with Image.open(paths[0]) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {paths[0]}: {error}") from error
    if image.mode.startswith("I;16"):  # Converting would clip it to 255.
        return np.dstack([np.asarray(image) / 65535] * 3)
    if image.mode in ("I", "F"):
        raise ValueError(f"{paths[0]} has 32-bit pixels, whose range is not known")
    return np.asarray(image.convert("RGB")) / 255


def score_pairs(folders, files, networks):
    """Print the table. Gives the numbers of names that were scored, and that there are."""
    total = xpm.Accumulator(
        PAIRED, layout="HWC", data_range=1, features=networks, keep_samples=True
    )
    names, scored = sorted(files[0] | files[1]), []
    for name in tqdm(names, unit="image"):
        try:
            total.update(*map(read, (found.get(name, []) for found in files), folders))
        except ValueError as error:  # A refused pair, as of unequal sizes, changes nothing.
            tqdm.write(f"{name} is left out: {error}", file=sys.stderr)
        else:
            scored.append(name)

    rows = [*zip(scored, zip(*total.samples().values(), strict=True), strict=True)]
    rows.append((f"mean of {len(scored)}", total.compute().values()))
    if len(scored) > 1:
        intervals = xpm.bootstrap(total).values()
        rows += [("95% from", [x.low for x in intervals]), ("95% to", [x.high for x in intervals])]
    width = max(len(label) for label, _ in rows)
    print(" " * width, *(f"{metric:>9}" for metric in PAIRED))
    for label, scores in rows:
        print(label.ljust(width), *(f"{score:9.4f}" for score in scores))
    return len(scored), len(names)


def score_sets(folders, files, network):
    """Print the scores. Gives the numbers of files that were scored, and that there are."""
    total = xpm.Accumulator(UNPAIRED, layout="HWC", data_range=1, features=network)
    paths = [(side, x) for side, found in enumerate(files) for own in found.values() for x in own]
    scored = [0, 0]
    for side, path in tqdm(paths, unit="image"):
        try:
            image = read([path], folders[side])
            total.update(*((None, image) if side else (image, None)))
        except ValueError as error:
            tqdm.write(f"{path} is left out: {error}", file=sys.stderr)
        else:
            scored[side] += 1

    print(f"{scored[0]} real and {scored[1]} generated images")
    for label, score in total.compute().items():
        print(f"{label.rpartition('/')[2]:<9} {score:10.5f}")
    return sum(scored), len(paths)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs=2, type=Path, metavar="FOLDER", help="the truth's first")
    parser.add_argument("--unpaired", action="store_true", help="score the folders as sets")
    parser.add_argument("--network", choices=["alex", "vgg"], default="alex", help="of LPIPS")
    parser.add_argument("--weights", type=Path, help="a file of LPIPS's network, or of FID's")
    parser.add_argument("--dists-weights", type=Path, help="a file of VGG16")
    arguments = parser.parse_args()
    files = [images_in(folder) for folder in arguments.folders]
    for folder, found in zip(arguments.folders, files, strict=True):
        if not found:
            parser.error(f"no images in {folder}")

    if arguments.unpaired:
        scored, count = score_sets(arguments.folders, files, fid_network(weights=arguments.weights))
    else:
        networks = {
            "lpips": lpips_network(arguments.network, weights=arguments.weights),
            "dists": dists_network(weights=arguments.dists_weights),
        }
        scored, count = score_pairs(arguments.folders, files, networks)
    if scored < count:
        sys.exit(f"{count - scored} of {count} names were left out")


if __name__ == "__main__":
    main()
