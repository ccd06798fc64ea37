"""Run `kernels.py` as on another machine. The arguments are `arm` or `windows`, and a folder.

Arm needs Debian's apt and qemu-user. Windows needs wine and micromamba. The folder keeps downloads.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KERNELS = Path(__file__).with_name("kernels.py")
# A Neoverse V2, as in Graviton 4 and Grace. LLVM reads the processor and its SVE from this file.
CPU_INFO = """processor\t: 0
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp sve sve2
CPU implementer\t: 0x41
CPU variant\t: 0x0
CPU part\t: 0xd4f
"""


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    # Wine needs pipes in place of a terminal.
    done = subprocess.run(command, env=environment, input="", text=True, capture_output=True)
    print(done.stdout[-2000:] + done.stderr[-2000:] * bool(done.returncode), end="")
    done.check_returncode()


def install_wheels(site, python, *platforms):
    if not site.exists():
        options = ["--quiet", "--only-binary=:all:", "--python-version", python, "--target", site]
        options += [f"--platform={each}" for each in platforms]
        run(
            sys.executable,
            "-m",
            "pip",
            "install",
            *options,
            "numpy",
            "llvmlite",
            "array-api-compat",
        )


def arm(folder):
    system, apt = folder / "system", folder / "apt"
    if not (system / "proc/cpuinfo").exists():
        for each in ("lists/partial", "archives/partial"):
            (apt / each).mkdir(parents=True, exist_ok=True)
        (apt / "status").touch()
        settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Dir::Cache": apt}
        settings |= {"Dir::State::lists": apt / "lists", "Dir::State::status": apt / "status"}
        get = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
        subprocess.run([*get, "update"], check=False)  # Some sources have nothing for Arm.
        run(
            *get,
            "install",
            "--download-only",
            "--no-install-recommends",
            "-y",
            "python3",
            "libstdc++6",
        )
        for package in (apt / "archives").glob("*.deb"):
            run("dpkg-deb", "--extract", package, system)
        (system / "proc").mkdir()
        (system / "proc/cpuinfo").write_text(CPU_INFO)
    python = (system / "usr/bin/python3").resolve()
    wheels = "manylinux_2_28_aarch64", "manylinux2014_aarch64"
    install_wheels(site := folder / "site", python.name.removeprefix("python"), *wheels)
    qemu = "qemu-aarch64", "-cpu", "max,sve128=on,pauth-impdef=on", "-L", system
    paths = f"{site}:{ROOT / 'src'}"
    run(
        *qemu,
        python,
        KERNELS,
        PYTHONPATH=paths,
        XPMETRICS_CACHE_DIR=os.devnull,
        OPENBLAS_CORETYPE="ARMV8",
    )


def windows(folder):
    def seen_from_wine(path):
        return "Z:" + str(path).replace("/", "\\")

    wine = {"WINEPREFIX": folder / "wine", "WINEDEBUG": "-all"}
    if not (python := folder / "python").exists():
        create = "micromamba", "create", "-qy", "-p", python, "-c", "conda-forge"
        run(*create, "--platform", "win-64", "python=3.12", CONDA_OVERRIDE_WIN=10)
        (python / "DLLs/_wmi.pyd").unlink()  # Wine 8 cannot load it.
        run("wine", "winecfg", "-v", "win10", **wine)
    install_wheels(site := folder / "site", "3.12", "win_amd64")
    wine["WINEDLLOVERRIDES"] = "ucrtbase=n,b;winedbg.exe=d"
    wine["WINEPATH"] = seen_from_wine(python / "Library/bin")
    paths = ";".join(map(seen_from_wine, (site, ROOT / "src")))
    run("wine", python / "python.exe", seen_from_wine(KERNELS), PYTHONPATH=paths, **wine)


if __name__ == "__main__":
    {"arm": arm, "windows": windows}[sys.argv[1]](Path(sys.argv[2]).resolve())
