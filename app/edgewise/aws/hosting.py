"""A bundle as a SageMaker model: its archive, its container, and the instances that suit it."""

import json
import logging
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from edgewise.aws import images
from edgewise.aws.account import Account
from edgewise.aws.api import Api, Request
from edgewise.aws.instances import Instance
from edgewise.errors import InputError
from edgewise.inference.bundle import BundlePredictor
from edgewise.inference.opening import is_bundle, locate_model
from edgewise.inference.provenance import public_provenance
from edgewise.machine import package_versions
from edgewise.reporting.outcomes import save_artifact
from edgewise.runner.manifest import (
    MANIFEST_FILE,
    MODEL_FILE,
    NEO_NOT_RUN,
    missing_evidence,
    with_checksum,
)
from edgewise.runner.runtimes import DEFAULT_RUNTIME, is_on_gpu, runtime_of
from edgewise.runner.runtimes.neo_backend import DlrRuntime, NeoPyTorchRuntime
from edgewise.runner.samples import read_expected
from edgewise.runs.folder import RunFolder
from edgewise.runs.result import Result
from edgewise.storage import storage_for
from edgewise.storage.archives import MODEL_ARCHIVE, make_archive

log = logging.getLogger(__name__)

# One of images.DEFAULT_IMAGES counts as a default unless the container has this variable. Endpoints
# made by Edgewise 0.1 have no other sign of whether the user named their image.
_NAMED_IMAGE = "EDGEWISE_NAMED_IMAGE"
_NEEDS_GPU = "EDGEWISE_NEEDS_GPU"  # read by _handler.py
# Every model gets the variables of both kinds of image, because `task.image` may be of either kind.
_ENVIRONMENT = {
    "SM_RAYSERVE_APP": "ray_app:app",
    "SAGEMAKER_PROGRAM": "inference.py",
    "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code",
}
_DEFAULT_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "SAGEMAKER_MODEL_SERVER_WORKERS": "1",  # the runtime uses every core
}
_ENTRY_POINTS = {"code/inference.py": "_handler.py", "code/ray_app.py": "_ray_app.py"}
_KEPT_MODEL_FIELDS = ("VpcConfig", "EnableNetworkIsolation")
# onnxruntime-gpu 1.26 is the last for the container's CUDA 12. The check of the endpoint shows
# whether it agrees with the version that gated the bundle.
_FIXED_VERSIONS = {"onnxruntime-gpu": "1.26.0", "dlr": "1.10.0"}
# The first releases with wheels for the image's Python 3.13. The image has no compiler.
_OLDEST_VERSIONS = {"numpy": (2, 1), "onnxruntime": (1, 20), "openvino": (2025, 0)}
# Neo's containers have a Python from 3.6 to 3.10, and a numpy that their torch depends on.
_FOR_NEO_CONTAINERS = ["opencv-python-headless==4.5.4.60"]


class HostedBundle:
    """A bundle to be run on SageMaker. An `instance_type` of None means a serverless endpoint."""

    def __init__(self, checkpoint: str | None, task: str) -> None:
        """Open the bundle that `checkpoint` names, for the task `deploy` or `transform`."""
        folder = locate_model(checkpoint) if checkpoint else None
        if not folder or not is_bundle(folder):
            raise InputError(
                f"task={task} needs checkpoint=BUNDLE. Make one with task=compile target=ml_c5."
            )
        self.folder = folder
        self.predictor = BundlePredictor(folder)  # on this machine's CPU
        self.manifest = self.predictor.bundle.manifest
        self.is_neo_build = "neo" in self.manifest
        self._target = self.manifest["target"]
        self._providers = self._target["providers"]
        self.needs_neo_image = self._providers[0] in NeoPyTorchRuntime.providers
        if self._target["architecture"] == "host":  # it was not built for the instance's GPU
            self._providers = [provider for provider in self._providers if provider != "cuda"]
        else:
            self.own_instance_type()  # which refuses a bundle for a device
        self._is_for_gpu = any(map(is_on_gpu, self._providers))

    def refusal(self, allow_unverified: bool, will_be_gated: bool = False) -> str:
        """Return a message that refuses the bundle if its accuracy is unverified, or else "".

        With `allow_unverified`, such a bundle only gets a warning. `will_be_gated` says that the
        caller is about to score Neo's build on the validation set.
        """
        reasons = missing_evidence(self.manifest)
        if self.is_neo_build and not will_be_gated:
            reasons.append(NEO_NOT_RUN)
        if not reasons:
            return ""
        problem = f"The accuracy of {self.folder} is unverified: {'; '.join(reasons)}."
        if allow_unverified:
            log.warning("%s", problem)
            return ""
        return (
            f"{problem} Nothing was sent to AWS. Compile a verified bundle, or set "
            "task.allow_unverified=true."
        )

    @cached_property
    def archive(self) -> bytes:
        """The model.tar.gz: the bundle, plus entry points for AWS's and users' containers."""
        names = (*self.manifest["files"], MANIFEST_FILE)
        files = {name: (self.folder / name).read_bytes() for name in names}
        if "stages" not in read_expected(self.predictor.bundle):
            files = _without_private_data(files)
        for name, source in _ENTRY_POINTS.items():
            files[name] = Path(__file__).with_name(source).read_bytes()
        files["code/requirements.txt"] = "\n".join([*self._requirements(), ""]).encode()
        return make_archive(files | {"serve": files["serve.py"]})

    def save_archive(self, result: Result, folder: RunFolder) -> Path:
        """Save the archive in a run's folder, and list it and the bundle as artifacts."""
        path = save_artifact(result, folder, "archive", MODEL_ARCHIVE, self.archive)
        result.artifacts["bundle"] = folder.relative(self.folder)
        return path

    def publish(self, api: Api, model: Request, consumer: Request) -> None:
        """Upload the archive, create its `model`, and then the config or job that runs it."""
        url = model.parameters["PrimaryContainer"]["ModelDataUrl"]
        storage_for(url).write(url, self.archive)
        api.create(model)
        api.create(consumer)

    def _requirements(self) -> list[str]:
        """Return the container's pip requirements, at the versions the bundle was verified with.

        If the bundle's manifest names no versions, this machine's versions are used.
        """
        if self.needs_neo_image:
            return _FOR_NEO_CONTAINERS
        runtimes = [runtime_of(provider) for provider in self._providers]
        if DlrRuntime not in runtimes:
            runtimes.insert(0, DEFAULT_RUNTIME)
        names = ["numpy", "opencv-python-headless"]
        for runtime in dict.fromkeys(runtimes):
            names += runtime.requirements(self._providers)
        gated = self.manifest["provenance"].get("packages", {})
        versions = package_versions(names) | gated | _FIXED_VERSIONS
        return [_pinned(name, versions.get(name)) for name in names]

    def own_instance_type(self) -> str:
        """Return the instance type that the bundle was compiled for, or raise InputError."""
        if not self._target["instance_type"]:
            raise InputError(
                f"This bundle is for {self._target['name']}. "
                "Compile one for a SageMaker instance, such as with task=compile target=ml_c5."
            )
        return self._target["instance_type"]

    def needs_gpu_on(self, instance_type: str | None) -> bool:
        """Return whether falling back to the CPU on this instance type would be a fault."""
        return self._is_for_gpu and Instance(instance_type).has_gpu

    def suits(self, instance_type: str) -> bool:
        """Return whether an updated endpoint can keep this instance type for the bundle."""
        is_own = instance_type == self._target["instance_type"]
        is_alike = Instance(instance_type).has_gpu == self._is_for_gpu
        return (is_own or is_alike) and not self._misfit(instance_type)

    def check_fit(self, instance_type: str | None) -> None:
        """Raise InputError if the bundle would fail on this type. Warn of a GPU/CPU mismatch."""
        if misfit := self._misfit(instance_type):
            raise InputError(misfit)
        has_gpu = Instance(instance_type).has_gpu
        if has_gpu and not self._is_for_gpu:
            log.warning("This bundle runs on the CPU, so you pay for %s's idle GPU.", instance_type)
        if self._is_for_gpu and not has_gpu:
            log.warning("This bundle is for a GPU, and will run on a CPU. Compile for ml_c5.")

    def _misfit(self, instance_type: str | None) -> str | None:
        """Return why the bundle would fail or give wrong answers on this instance type, or None."""
        instance = Instance(instance_type)
        where = instance_type or "a serverless endpoint"
        family = Instance(self._target["instance_type"]).family
        if self.is_neo_build and instance.family != family:
            return f"Neo built this for ml.{family}, and not for {where}. Compile it again."
        if instance.int8_saturates and self.manifest["precision"] == "int8":
            from edgewise.compilation.onnx import quantization  # here, because it imports torch

            if quantization.has_full_range_weights((self.folder / MODEL_FILE).read_bytes()):
                return (
                    f"This int8 bundle was verified on an Arm CPU or one with VNNI, and would "
                    f"overflow on {where}. Compile it for target=ml_c5, or use ml.c7i."
                )
        return None

    def default_image(
        self, account: Account, instance_type: str | None, is_batch: bool = False
    ) -> str:
        """Return the URI of the image that runs the bundle unless the user names another."""
        if not (instance_type and self.needs_neo_image):
            return images.serving_image(account, instance_type, is_batch)
        series = "inferentia-pytorch" if Instance(instance_type).family == "inf1" else "neo-pytorch"
        version = self.manifest["neo"]["framework_version"]
        return account.image(series, version, "inference", instance_type, "task.image")


def _pinned(name: str, version: str | None) -> str:
    """Return the requirement for this version, or for any version if the image cannot have it."""
    release = tuple(map(int, re.findall(r"\d+", version or "")))
    return f"{name}=={version}" if release >= _OLDEST_VERSIONS.get(name, (0,)) else name


def _without_private_data(files: dict[str, bytes]) -> dict[str, bytes]:
    """Remove the photos, data paths and image digests that earlier releases put in each bundle."""
    kept = {name: data for name, data in files.items() if not name.startswith("samples/")}
    manifest = json.loads(files[MANIFEST_FILE])
    manifest["files"] = {name: digest for name, digest in manifest["files"].items() if name in kept}
    provenance = manifest["provenance"]
    provenance["training"] = public_provenance(provenance.get("training", {}))
    return kept | {MANIFEST_FILE: json.dumps(with_checksum(manifest), indent=2).encode()}


def named_image(container: Mapping[str, Any]) -> str | None:
    """Return a deployed container's image URI if the user chose it with `task.image`, or None."""
    image = container.get("Image")
    is_marked = _NAMED_IMAGE in container.get("Environment", {})
    return image if image and (is_marked or not images.DEFAULT_IMAGES.search(image)) else None


def model_request(
    name: str,
    image: str,
    account: Account,
    needs_gpu: bool,
    earlier: Mapping[str, Any] | None = None,
    tags: Mapping[str, str] | None = None,
    is_named_image: bool = False,
) -> Request:
    """Return the CreateModel request for an archive at `account.url(name, "model.tar.gz")`.

    Args:
        needs_gpu: Whether the model should refuse requests rather than answer them on the CPU.
        earlier: The description of the model being replaced, whose settings are inherited.
        tags: The tags to inherit.
        is_named_image: Whether later deployments should keep `image`.
    """
    earlier = earlier or {}
    inherited = earlier.get("PrimaryContainer", {}).get("Environment", {})
    environment = {**_DEFAULT_ENVIRONMENT, **inherited, **_ENVIRONMENT}
    environment.pop(_NEEDS_GPU, None)
    if needs_gpu:
        environment[_NEEDS_GPU] = "true"
    if is_named_image and images.DEFAULT_IMAGES.search(image):
        environment[_NAMED_IMAGE] = "true"
    container = {
        "Image": image,
        "ModelDataUrl": account.url(name, MODEL_ARCHIVE),
        "Environment": {**environment, **account.settings.environment},
    }
    earlier_role = earlier.get("ExecutionRoleArn") if account.settings.role is None else None
    fields = {
        "ModelName": name,
        "ExecutionRoleArn": earlier_role or account.role,
        "PrimaryContainer": container,
        **{field: earlier[field] for field in _KEPT_MODEL_FIELDS if earlier.get(field)},
        **account.vpc_fields(),
        **account.tag_fields(tags),
    }
    return Request("CreateModel", fields)
