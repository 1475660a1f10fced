"""Writing a bundle: the model, a copy of the runner, samples, a README and the manifest."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from edgewise import __version__, migrations, runner
from edgewise.atomic import write_json
from edgewise.compilation.bundle.samples import write_samples
from edgewise.compilation.exporters import Build
from edgewise.compilation.target import Target
from edgewise.evaluation.gate.evidence import Evidence
from edgewise.inference.provenance import public_provenance
from edgewise.machine import package_versions
from edgewise.models.checkpoint import Checkpoint, write_classes
from edgewise.runner.environment import install_command
from edgewise.runner.imaging import Size
from edgewise.runner.manifest import MANIFEST_FILE, MODEL_FILE, file_hash, with_checksum
from edgewise.runner.runtimes import runtime_of
from edgewise.runner.scripts import installation
from edgewise.runner.scripts.machine import Machine, jetpack_series
from edgewise.structures import EncodedImage

_RUNNER_PACKAGE = "edgewise_runner"
_SCRIPT = '''\
#!/usr/bin/env python3
"""See README.md. The code is in {package}/{path}.py."""
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
{enter}        from {package}.{module} import main
    except ImportError as error:
        print("Cannot start:", error, "- see Install in README.md.", file=sys.stderr)
        sys.exit(2)
    sys.exit(main(folder))
'''
_ENTER_ENVIRONMENT = f"""\
        from {_RUNNER_PACKAGE}.environment import enter_environment
        enter_environment(folder)
"""
_SCRIPTS = ("install", "predict", "watch", "counts", "update", "verify", "serve", "thresholds")


class BundleWriter:
    """Fills an empty folder with a bundle.

    Call `use` to give the bundle a model. It is marked unverified until `certify` is called.
    """

    def __init__(
        self,
        folder: Path,
        checkpoint: Checkpoint,
        target: Target,
        threshold: float,
        max_latency_ms: float | None = None,
    ) -> None:
        self.folder = folder
        self._copy_runner()
        self._build_files: list[str] = []
        self._simulation: bytes | None = None
        model = checkpoint.model
        write_classes(folder, model)
        self.manifest: dict[str, Any] = {
            "format": migrations.MANIFEST.version,
            "target": target.describe(),
            "max_latency_ms": max_latency_ms,
            "classes": [asdict(category) for category in model.categories],
            "preprocessing": model.policy.describe(),
            "decoding": model.describe_decoding(),
            "threshold": threshold,
            "provenance": {
                "edgewise_version": __version__,
                "built": datetime.now(UTC).isoformat(timespec="seconds"),
                "checkpoint_sha256": file_hash(checkpoint.path),
                "model": {"family": model.family, **_without_paths(model.architecture())},
                "training": public_provenance(checkpoint.provenance),
            },
            "accuracy": None,
        }
        reason = "it was not checked on the build host or on the device"
        self._record(f"Accuracy is unverified: {reason}.", [reason])

    def use(self, build: Build) -> None:
        """Make a build the bundle's model, and remove the files of any earlier build."""
        for name in self._build_files:
            (self.folder / name).unlink()
        files = {MODEL_FILE: build.graph, **build.files}
        for name, data in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(data)
        self._build_files = list(files)
        self._simulation = build.simulation
        self.manifest["precision"] = build.precision
        self.manifest["target"]["providers"] = list(build.providers)
        # An endpoint's container installs the versions that run the build here.
        packages = ["numpy", "opencv-python-headless", "onnxruntime"]
        packages += runtime_of(build.providers[0]).requirements(["cpu"])
        self.manifest["provenance"]["packages"] = package_versions(packages)
        write_manifest(self.folder, self.manifest)

    def add_samples(
        self, sizes: Sequence[Size], photos: Sequence[EncodedImage] = (), fp32: bytes | None = None
    ) -> None:
        """Add generated pictures of these sizes and any `photos`, with what they should give.

        `fp32` is the ONNX file that the bundle's build was converted from.
        """
        graphs = [graph for graph in (fp32, self._simulation) if graph]
        is_rounded = self.manifest["precision"] != "fp32"
        write_samples(self.folder, sizes, photos, graphs if is_rounded else [])
        write_manifest(self.folder, self.manifest)

    def certify(self, accuracy: dict[str, Any], evidence: Evidence) -> None:
        """Record that the gate passed. With too little `evidence`, the bundle stays unverified."""
        self.manifest["accuracy"] = accuracy
        outcome = "Accuracy was checked on the build host, not on the device: run verify.py there."
        if shortfalls := evidence.shortfalls:
            outcome = f"Accuracy is unverified, though the gate passed: {'; '.join(shortfalls)}."
        self._record(f"{outcome} {evidence}", shortfalls, evidence=evidence.describe())
        write_manifest(self.folder, self.manifest)

    def certify_agreement(self, agreement: dict[str, Any], shortfalls: Sequence[str]) -> None:
        """Record that the gate passed without labels. Any `shortfalls` leave it unverified."""
        outcome = "The check ran on the build host, not on the device: run verify.py there."
        if shortfalls:
            outcome = f"The bundle is unverified: {'; '.join(shortfalls)}."
        self._record(f"{agreement['summary']} {outcome}", shortfalls, agreement=agreement)
        write_manifest(self.folder, self.manifest)

    def _record(self, outcome: str, reasons: Sequence[str], **details: Any) -> None:
        """Set the manifest's `verification`. Any `reasons` say why the bundle is unverified."""
        target = self.manifest["target"]["name"]
        self.manifest["verification"] = {
            "level": "operators" if reasons else "build_host",
            "verified": not reasons,
            "summary": f"Operators were checked against {target}. {outcome}",
            "reasons": list(reasons),
            "evidence": None,
            **details,
        }

    def _copy_runner(self) -> None:
        package = Path(runner.__file__).parent
        for source in (*package.rglob("*.py"), *package.rglob("*.html")):
            copy = self.folder / _RUNNER_PACKAGE / source.relative_to(package)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        for name in ("edgewise.service", "alerts.yml"):
            shutil.copyfile(Path(__file__).with_name(name), self.folder / name)
        for name in _SCRIPTS:
            script = self.folder / f"{name}.py"
            module = name if name == "thresholds" else f"scripts.{name}"
            path = module.replace(".", "/")
            # install.py may have to repair the environment, and thresholds.py needs no library.
            enter = "" if name in ("install", "thresholds") else _ENTER_ENVIRONMENT
            text = _SCRIPT.format(package=_RUNNER_PACKAGE, module=module, path=path, enter=enter)
            script.write_text(text)
            script.chmod(0o755)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Write a bundle's README, and then its manifest with the hash of every file in the folder."""
    (folder / "README.md").write_text(bundle_readme(manifest), encoding="utf-8")
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    manifest["files"] = {
        name: file_hash(path)
        for name, path in paths.items()
        if path.is_file() and name != MANIFEST_FILE
    }
    write_json(folder / MANIFEST_FILE, with_checksum(manifest))


def bundle_readme(manifest: dict[str, Any]) -> str:
    """Return the Markdown that tells a bundle's user what the bundle is and how to run it."""
    source = Path(__file__).with_name("README.md.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined)
    target = manifest["target"]
    device = Machine(target["architecture"], jetpack=target["runtime"].get("jetpack"))
    needed = installation.requirements(device, target)
    return template.render(
        manifest,
        modules=list(needed),
        pip_steps=[install_command(*arguments) for arguments in needed.values() if arguments],
        jetpack_step=installation.INSTALL_JETPACK,
        gpu_steps=installation.onnxruntime_gpu_steps(jetpack_series(device.jetpack)),
    )


def _without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a model's settings without those that say where its files were on this machine."""
    return {
        key: _without_paths(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key != "_name_or_path" and not (isinstance(value, str) and value.startswith(("/", "~")))
    }
