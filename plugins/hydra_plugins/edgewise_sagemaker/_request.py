"""What SageMaker is sent for one job of a sweep: a checked request, and Edgewise's own code."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import edgewise
from edgewise import migrations
from edgewise.aws.account import Account
from edgewise.aws.api import Request, unique_name
from edgewise.aws.container import CODE_CHANNEL, DATA_CHANNEL, DATA_ORIGIN, UNFINISHED_TO
from edgewise.aws.images import training_image
from edgewise.aws.metrics import METRIC_DEFINITIONS
from edgewise.config.catalogue import conf_folder
from edgewise.config.overrides import Override
from edgewise.config.schema.root import NAMED_TEACHERS, Config
from edgewise.config.schema.rules import as_texts
from edgewise.errors import InputError
from edgewise.runner.redaction import redact
from edgewise.storage import exists, join
from edgewise.storage.archives import make_archive
from edgewise.storage.s3_access import KMS_KEY
from hydra_plugins.edgewise_sagemaker import LauncherConfig
from hydra_plugins.edgewise_sagemaker._start import SECRET_ARGUMENTS

SECONDS_AN_HOUR = 3600

_MAX_VARIABLE_LENGTH = 512  # SageMaker's limit for the value of an environment variable
# Each key whose value may be a path, with the values that are names instead.
_PATHS = {
    "dataset.root": (),
    "checkpoint": (),
    "train.resume": (),
    "train.teacher": NAMED_TEACHERS,
    "train.checkpoint_to": (),
    "model.weights": ("pretrained", "none"),
    "task.baseline": (),
    "task.predictions": (),
    "task.classes": (),
    "task.source": ("demo",),
    "task.destination": (),
}
# These paths may also be relative to dataset.root.
_BELOW_THE_ROOT = [
    f"dataset.{split}.{part}"
    for split in ("train", "val", "test")
    for part in ("images", "annotations")
]
_HUB_NAMES = ("model.name", "task.sam")  # each is a name on the hub, or a folder
_COPY_TO_S3 = "Copy it to S3, and give its s3:// URL."
_THIS_MACHINE = (None, "localhost", "127.0.0.1", "::1")
# A root that is an archive or a label file cannot be a job's input channel.
_FILE_ROOT = re.compile(
    r"(?i)\.(zip|tar|t?gz|bz2|xz|ya?ml|jsonl?|manifest|xml|[ct]sv|txt|parquet)$"
)
# Only the job sees whether its files need these extras, so it gets those that this machine has.
_EXTRAS_FOR_FILES = {"heic": "pillow_heif", "hub": "transformers", "parquet": "pyarrow"}
_EXTRA_MARKER = re.compile(r"extra == .(?P<extra>\w+)")  # as in: mlflow; extra == 'mlflow'


def check_job(config: Config, settings: LauncherConfig) -> None:
    """Raise InputError for a job that would only fail once a paid instance had started."""
    root = getattr(config.dataset, "root", None)
    if isinstance(root, list) or _FILE_ROOT.search(str(root)):
        raise InputError(
            "A training job takes one S3 prefix as dataset.root. Make one with task=pack "
            "task.destination=s3://..., and give that with dataset=shards."
        )
    if config.task.name in ("serve", "deploy", "transform"):
        raise InputError(
            f"task={config.task.name} cannot be a training job. Run it without the launcher."
        )
    for key, path, remedy in _local_paths(config):
        raise InputError(
            f"{key}={path} is on this machine, where no training job can reach it. {remedy}"
        )
    if settings.instance_count > 1 and config.task.name not in ("train", "eval"):
        raise InputError(
            f"task={config.task.name} runs on one instance. Set hydra.launcher.instance_count=1."
        )
    if settings.max_wait_hours is not None and settings.max_wait_hours <= settings.max_hours:
        raise InputError("hydra.launcher.max_wait_hours includes max_hours, so it must be larger.")
    if settings.input_mode not in ("File", "FastFile"):
        raise InputError("hydra.launcher.input_mode must be File or FastFile.")


def _local_paths(config: Config) -> Iterator[tuple[str, str, str]]:
    """Yield the key, value and remedy of each setting that points to this machine."""
    for key, names in _PATHS.items():
        is_written = key in ("train.checkpoint_to", "task.destination")
        remedy = "Give an s3:// prefix, or leave it out." if is_written else _COPY_TO_S3
        for path in _values(config, key):
            if path not in names and "://" not in path:
                yield key, path, remedy
    has_root = bool(_values(config, "dataset.root"))
    for key in _BELOW_THE_ROOT:
        for path in _values(config, key):
            is_outside = os.path.normpath(path).startswith(("/", "~", ".."))
            if "://" not in path and (is_outside or not has_root or _is_only_here(config, path)):
                yield key, path, _COPY_TO_S3
    for key in _HUB_NAMES:
        for name in _values(config, key):
            if name.startswith(("/", "~", ".")) or os.path.isdir(name):
                yield key, name, "Give a model's name on the Hugging Face hub."
    uri = getattr(config.hooks.get("mlflow"), "uri", None)
    if uri and not uri.startswith("arn:") and urlsplit(uri).hostname in _THIS_MACHINE:
        yield "hooks.mlflow.uri", uri, "Give a server that the job can reach."


def _is_only_here(config: Config, path: str) -> bool:
    """Return whether a relative path exists in the working folder but not in dataset.root."""
    (root,) = _values(config, "dataset.root")
    return os.path.exists(path) and not exists(join(root, path))


def _values(config: Config, key: str) -> list[str]:
    try:
        return as_texts(attrgetter(key)(config))
    except AttributeError:  # this task, model or data set has no such key
        return []


def split_secrets(overrides: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the overrides that job.json may store, and variables that carry the others to the job.

    `aws.environment` is in neither, because it becomes the job's environment itself.
    """
    sent = [
        each for each in overrides if not Override.parse(each).key.startswith("aws.environment")
    ]
    secret = [each for each in sent if redact(each) != each]
    text = json.dumps(secret) if secret else ""
    starts = range(0, len(text), _MAX_VARIABLE_LENGTH)
    variables = {
        f"{SECRET_ARGUMENTS}{number}": text[start : start + _MAX_VARIABLE_LENGTH]
        for number, start in enumerate(starts)
    }
    return [each for each in sent if each not in secret], variables


def training_request(
    config: Config,
    settings: LauncherConfig,
    account: Account,
    number: int,
    variables: dict[str, str],
) -> Request:
    """Return the CreateTrainingJob request for job `number`, with extra environment `variables`."""
    name = unique_name(f"edgewise-{config.task.name}-{number}")
    channels = [_channel(CODE_CHANNEL, account.url(name, "code"), "File")]
    environment = {**config.aws.environment, UNFINISHED_TO: account.url(name, "unfinished.tar.gz")}
    environment |= variables
    if config.aws.kms_key:
        environment[KMS_KEY] = config.aws.kms_key
    data_root = getattr(config.dataset, "root", None)
    if data_root and not config.aws.requester_pays:  # a channel cannot pay, so the job reads S3
        channels.append(_channel(DATA_CHANNEL, data_root, settings.input_mode))
        environment[DATA_ORIGIN] = data_root
    image = settings.image or training_image(account, settings.instance_type)
    time_limits = {"MaxRuntimeInSeconds": round(SECONDS_AN_HOUR * settings.max_hours)}
    if settings.spot:
        wait_hours = settings.max_wait_hours or 2 * settings.max_hours
        time_limits["MaxWaitTimeInSeconds"] = round(SECONDS_AN_HOUR * wait_hours)
    fields = {
        "TrainingJobName": name,
        "RoleArn": account.role,
        "AlgorithmSpecification": {
            "TrainingImage": image,
            "TrainingInputMode": "File",
            "ContainerEntrypoint": ["python3", f"/opt/ml/input/data/{CODE_CHANNEL}/start.py"],
            "ContainerArguments": ["train"],
            "MetricDefinitions": METRIC_DEFINITIONS,
        },
        "InputDataConfig": channels,
        "OutputDataConfig": {"S3OutputPath": account.url(), **account.key_fields()},
        "CheckpointConfig": {
            "S3Uri": account.url(name, "checkpoints"),
            "LocalPath": "/opt/ml/checkpoints",
        },
        "ResourceConfig": {
            "InstanceType": settings.instance_type,
            "InstanceCount": settings.instance_count,
            "VolumeSizeInGB": settings.volume_gb,
            **account.volume_key_fields(settings.instance_type),
        },
        "StoppingCondition": time_limits,
        "EnableManagedSpotTraining": settings.spot,
        "Environment": environment,
        **account.vpc_fields(),
        **account.tag_fields(),
    }
    return Request("CreateTrainingJob", fields)


def _channel(name: str, prefix: str, mode: str) -> dict[str, Any]:
    # Without the slash, s3://bucket/cells would also bring s3://bucket/cells-old.
    source = {
        "S3DataType": "S3Prefix",
        "S3Uri": prefix.rstrip("/") + "/",
        "S3DataDistributionType": "FullyReplicated",
    }
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}, "InputMode": mode}


def code_files(
    config: Config, arguments: Sequence[str], option_folders: Sequence[Path]
) -> dict[str, bytes]:
    """Return the files of the job's code channel, by name.

    They hold this installation of Edgewise, its requirements, the job's command-line `arguments`,
    and the YAML files in `option_folders`, which are the user's own from --config-dir.
    """
    suffixes = (".py", ".jinja", ".html", ".service", ".yml")
    files = _read_tree(Path(edgewise.__file__).parent, "edgewise", *suffixes)
    files |= _read_tree(conf_folder(), "edgewise/conf", ".yaml")
    for folder in option_folders:
        files |= _read_tree(folder, "options", ".yaml")
    files["requirements.txt"] = "".join(f"{line}\n" for line in _requirements(config)).encode()
    job = {"format": migrations.JOB_ARGUMENTS.version, "arguments": list(arguments)}
    files["job.json"] = json.dumps(job).encode()
    return {
        "source.tar.gz": make_archive(files),
        "start.py": Path(__file__).with_name("_start.py").read_bytes(),
    }


def _read_tree(folder: Path, prefix: str, *suffixes: str) -> dict[str, bytes]:
    """Return the files below a folder that have these suffixes, by their paths under `prefix`."""
    return {
        f"{prefix}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.suffix in suffixes
    }


def _extras(config: Config) -> set[str]:
    """Return a set of words that includes the name of each extra that the job needs."""
    # An extra is named after the module, hook, label format or runtime that needs it.
    names = (config.model._target_, config.loader._target_, *config.hooks)
    extras = {word for name in names for word in re.split(r"\W", name)}
    extras.update(_values(config, "dataset.format"))
    is_from_hub = "hf://" in (config.checkpoint or "") or config.train.teacher == "dinov2"
    if is_from_hub or config.task.name == "masks":
        extras.add("hub")
    for runtime in _values(config, "task.runtime"):
        runtimes = config.target.providers if runtime == "auto" else [runtime]
        extras |= {"ncnn", "openvino"}.intersection(runtimes)  # TensorRT's extra is optional
    if config.checkpoint or any(_values(config, "dataset.root")):
        extras |= {extra for extra, module in _EXTRAS_FOR_FILES.items() if find_spec(module)}
    return extras


def _requirements(config: Config) -> list[str]:
    """Return the installed Edgewise's requirements, and those of the extras that the job uses."""
    try:
        declared = metadata.requires("edgewise") or []
    except metadata.PackageNotFoundError:
        raise InputError(
            "The launcher needs Edgewise installed. In its source folder, run: pip install -e ."
        ) from None
    wanted_extras = _extras(config)
    requirements = []
    for requirement in declared:
        marker = _EXTRA_MARKER.search(requirement)
        if marker is None:
            requirements.append(requirement)
        elif marker["extra"] in wanted_extras:
            requirements.append(requirement.partition(";")[0])
    return requirements
