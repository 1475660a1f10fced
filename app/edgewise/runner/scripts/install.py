"""Install the libraries that the bundle needs and this machine lacks, into the bundle's .venv.

That virtual environment sees the packages of the Python that creates it, such as JetPack's TensorRT
and OpenCV, and never changes them. The bundle's other scripts use it by themselves. Any further
arguments are passed to `pip install`, as in: python3 install.py pyyaml paho-mqtt
"""

import argparse
import importlib
import json
import re
import site
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Dict, Sequence

from .. import RunnerError
from ..environment import ENVIRONMENT, enter_environment, python_of
from ..manifest import MODEL_FILE, read_manifest
from .installation import (
    NANO_NUMPY,
    VERIFICATION_FILE,
    diagnose,
    first_provider,
    installation_digest,
    probe_libraries,
    requirements,
    suits_jetpack,
)
from .machine import Machine, jetpack_series, this_machine

_EXIT_BAD_INPUT = 2
_SITE_MODULES = {"pyyaml": "yaml", "paho-mqtt": "paho"}  # by the package that the manual names


def install_packages(machine: Machine, target: Dict[str, Any], extra: Sequence[str]) -> None:
    """Install into the running environment what a manifest's `target` needs, and also `extra`."""
    wanted = requirements(machine, target)
    jetpack = jetpack_series(machine.jetpack)
    libraries = probe_libraries()
    if libraries["numpy"].error or not suits_jetpack(libraries["numpy"].version, machine):
        _install(jetpack, *wanted["numpy"])
        libraries = probe_libraries()  # the other libraries could not be imported without numpy

    # An OpenCV that the system provides only works with the major version of numpy that it has.
    major = libraries["numpy"].version.partition(".")[0]
    keeps_major = major.isdecimal() and (jetpack or not libraries["cv2"].error)
    numpy = [f"numpy<{int(major) + 1}"] if keeps_major else []
    missing = [
        arguments
        for module, arguments in wanted.items()
        if module != "numpy"
        and (libraries[module].error if module in libraries else not find_spec(module))
    ]
    if all(each in _SITE_MODULES and find_spec(_SITE_MODULES[each]) for each in extra):
        extra = []  # on an older Jetson, merely asking pip would download a pip and a numpy
    installs = [arguments for arguments in (*missing, extra) if arguments]
    for arguments in installs:
        if any(re.search(r"onnxruntime[-_]gpu", argument) for argument in arguments):
            _pip("uninstall", "--yes", "onnxruntime")  # the two builds share one folder
        _install(jetpack, *arguments, *numpy)
    if installs and jetpack == "4":
        # This comes last, as a wheel may demand a later numpy, and pip would then refuse both.
        _install(jetpack, NANO_NUMPY)


def _install(jetpack: str, *arguments: str) -> None:
    if not find_spec("pip") and subprocess.call([sys.executable, "-m", "ensurepip"]):
        raise RunnerError("This Python has no pip. Run: sudo apt-get install python3-venv")
    if jetpack in ("4", "5"):  # the pip of these systems is too old to recognise today's wheels
        _pip("install", "--quiet", "pip>=21.3")
    _pip("install", *arguments)
    importlib.invalidate_caches()


def _pip(*arguments: str) -> None:
    if subprocess.call([sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments]):
        raise RunnerError("pip failed, as it explains above. Mend that, and run install.py again.")


def _create_environment(folder: Path) -> None:
    """Create the environment, or replace one that does not run, as when it came from another PC.

    It gets pip only when something has to be installed, because a new Jetson cannot provide pip.
    """
    try:
        subprocess.check_call([str(python_of(folder)), "-c", ""])
    except (OSError, subprocess.CalledProcessError):
        links = sys.platform != "win32"
        root = folder / ENVIRONMENT
        venv.create(str(root), system_site_packages=True, clear=True, symlinks=links)
        # From inside another virtual environment, "system" means the Python beneath that one.
        if sys.prefix != sys.base_prefix and Path(sys.prefix).resolve() != root.resolve():
            lines = [f"import site; site.addsitedir({each!a})\n" for each in site.getsitepackages()]
            own = next(root.glob("[Ll]ib/**/site-packages"))
            (own / "outer_environment.pth").write_text("".join(lines))


def _is_verified(folder: Path, manifest: Dict[str, Any], installation: str) -> bool:
    """Return whether verify.py has passed this model on its device, with this `installation`."""
    try:
        outcome = json.loads((folder / VERIFICATION_FILE).read_bytes())
        found = [outcome[key] for key in ("status", "model_sha256", "installation")]
        is_device = outcome["level"] == "device" or manifest["target"]["architecture"] == "host"
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return is_device and found == ["ok", manifest["files"][MODEL_FILE], installation]


def main(folder: Path) -> int:
    """Run the bundle's install.py. Return 2 if the bundle still cannot run."""
    parser = argparse.ArgumentParser(
        description=__doc__, usage="%(prog)s [PACKAGE ...] [PIP OPTION ...]", allow_abbrev=False
    )
    extra = parser.parse_known_args()[1]
    try:
        manifest, machine = read_manifest(folder), this_machine()
        target = manifest["target"]
        _create_environment(folder)
        enter_environment(folder)
        install_packages(machine, target, extra)
        libraries = probe_libraries()
        provider = first_provider(libraries, machine, target)
        faults, warnings = diagnose(libraries, machine, target, provider)
    except RunnerError as error:
        faults, warnings = [str(error)], []
    except OSError as error:
        remedy = "Move the bundle to a folder that this user owns."
        faults, warnings = [f"Cannot create {folder / ENVIRONMENT}: {error.strerror}. {remedy}"], []
    for message in (*warnings, *faults):
        print(message, file=sys.stderr)
    if faults:
        return _EXIT_BAD_INPUT
    if _is_verified(folder, manifest, installation_digest(libraries, machine)):
        print("The libraries are in place, and the bundle has already passed verify.py with them.")
    else:
        print(f"The libraries are in place. Now run: python3 {folder / 'verify.py'}")
    return 0
