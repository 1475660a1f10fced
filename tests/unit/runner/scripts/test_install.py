import json
import os
import shutil
import sys

import pytest

from edgewise.runner.environment import python_of
from edgewise.runner.scripts import install
from edgewise.runner.scripts.installation import Library
from tests.builders import python
from tests.unit.runner.scripts.test_installation import (
    ABSENT,
    AS_FLASHED,
    NANO,
    ORIN,
    ORIN_TARGET,
    PC,
    PI,
    THOR,
    THOR_TARGET,
)

PI_TARGET = {"name": "rasp5", "architecture": "aarch64", "providers": ["ncnn", "cpu"]}
WHEEL = "onnxruntime_gpu-1.11.0-cp36-cp36m-linux_aarch64.whl"


@pytest.mark.parametrize(
    ("machine", "target", "changes", "extra", "expected"),
    [
        (NANO, ORIN_TARGET, {}, [], []),
        (THOR, THOR_TARGET, {}, [], []),
        (THOR, THOR_TARGET, {}, ["tifffile"], ["tifffile numpy<2"]),
        (NANO, ORIN_TARGET, {}, ["pyyaml"], []),
        (THOR, THOR_TARGET, {}, ["pyyaml", "paho-mqtt"], ["pyyaml paho-mqtt numpy<2"]),
        (THOR, THOR_TARGET, {}, ["-U", "pyyaml"], ["-U pyyaml numpy<2"]),
        (NANO, ORIN_TARGET, {"numpy": ABSENT}, [], ["numpy==1.19.4"]),
        (NANO, ORIN_TARGET, {}, [WHEEL], ["-onnxruntime", f"{WHEEL} numpy<2", "numpy==1.19.4"]),
        (ORIN, ORIN_TARGET, {"numpy": Library("2.2.6"), "cv2": ABSENT}, [], ["numpy<2"]),
        (PC, THOR_TARGET, {"cv2": ABSENT}, [], ["opencv-python-headless", "onnxruntime"]),
        (PI, PI_TARGET, {}, [], ["onnxruntime numpy<2", "ncnn --no-deps numpy<2"]),
    ],
)
def test_only_what_is_missing_is_installed_and_numpy_keeps_its_version(
    machine, target, changes, extra, expected, monkeypatch
):
    commands = []
    monkeypatch.setattr(install, "probe_libraries", lambda: AS_FLASHED | changes)
    monkeypatch.setattr(install, "find_spec", lambda name: name in ("pip", "yaml"))

    def pip(command, *arguments):
        if command == "uninstall":
            commands.append(f"-{arguments[-1]}")
        elif "pip>=21.3" not in arguments:
            commands.append(" ".join(arguments))

    monkeypatch.setattr(install, "_pip", pip)
    install.install_packages(machine, target, extra)
    assert commands == expected


@pytest.mark.skipif(sys.platform == "win32", reason="the environment has another layout")
def test_the_scripts_use_the_bundles_environment_and_a_broken_one_is_replaced(bundle):
    (bundle / "edgewise_runner/scripts/counts.py").write_text(
        "import sys\ndef main(folder): print(sys.prefix, *sys.argv[1:])"
    )
    assert python(bundle / "counts.py", "a b").stdout == f"{sys.prefix} a b\n"
    python_of(bundle).parent.mkdir(parents=True)
    shutil.copyfile(bundle / "model.onnx", python_of(bundle))
    done = python(bundle / "counts.py")
    assert (done.returncode, "Run install.py again" in done.stderr) == (2, True)

    install._create_environment(bundle)
    assert python(bundle / "counts.py", "a b").stdout == f"{bundle / '.venv'} a b\n"
    assert "include-system-site-packages = true" in (bundle / ".venv/pyvenv.cfg").read_text()


def test_the_callers_libraries_are_used_and_a_verified_bundle_is_not_sent_to_verify_again(bundle):
    def run_install():
        done = python(bundle / "install.py", "pyyaml", env=os.environ | {"PIP_NO_INDEX": "1"})
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert python(bundle / "verify.py", "--provider=cpu").returncode == 0
    assert "Now run:" in run_install()  # a pass on a PC's CPU says nothing about the Jetson
    record = bundle / "verification.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"level": "device"}))
    assert run_install().startswith("The libraries are in place, and the bundle has already passed")
    assert not list(bundle.glob(".venv/**/*.dist-info"))

    (packages,) = bundle.glob(".venv/[Ll]ib/**/site-packages")
    (packages / "tensorrt.py").write_text("__version__ = '8.2.1.9'")
    assert "Now run:" in run_install()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, True),
        ({"status": "inconclusive"}, False),
        ({"model_sha256": "other"}, False),
        ({"level": "build_host"}, False),
    ],
)
def test_only_a_pass_of_this_model_counts_as_verified(change, expected, tmp_path):
    manifest = {"files": {"model.onnx": "model"}, "target": {"architecture": "aarch64"}}
    assert not install._is_verified(tmp_path, manifest, "here")
    outcome = {"status": "ok", "model_sha256": "model", "installation": "here", "level": "device"}
    (tmp_path / "verification.json").write_text(json.dumps(outcome | change))
    assert install._is_verified(tmp_path, manifest, "here") == expected


@pytest.mark.parametrize("script", ["install.py", "update.py", "counts.py"])
def test_a_script_that_runs_no_model_starts_without_any_library(script, bundle):
    done = python("-S", "-E", bundle / script, "--help")
    assert (done.returncode, done.stderr) == (0, "")
