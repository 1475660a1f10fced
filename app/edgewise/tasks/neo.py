"""task=compile task.backend=neo: have SageMaker Neo compile a checkpoint."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgewise.atomic import scratch_folder
from edgewise.aws import neo
from edgewise.aws.account import Account
from edgewise.aws.api import dry_run
from edgewise.compilation.pipeline import CompileResult, compile_bundle
from edgewise.compilation.target import Target
from edgewise.config.schema.root import Config
from edgewise.config.schema.tasks import CompileTask
from edgewise.errors import InputError
from edgewise.inference.provenance import PROVENANCE_FILE
from edgewise.models.checkpoint import Checkpoint, load_checkpoint
from edgewise.reporting.outcomes import save_artifact
from edgewise.runs.context import RunContext
from edgewise.runs.folder import RunFolder
from edgewise.runs.result import Result
from edgewise.storage import storage_for
from edgewise.storage.archives import MODEL_ARCHIVE
from edgewise.tasks.datasets import open_dataset
from edgewise.tasks.models import find_model

log = logging.getLogger(__name__)


def run(config: Config, context: RunContext, target: Target) -> Result:
    """Compile the model with SageMaker Neo, and package Neo's build as a bundle."""
    task = config.task_as(CompileTask)
    target.check_available("neo")
    neo.check_target(target)
    if task.precision not in ("auto", "fp32"):
        raise InputError(
            f"Neo takes a float32 model. For {task.precision}, use task.backend=local."
        )
    account = Account(config.aws, task.dry_run)
    log.info("Neo will work in %s as %s.", account.url(), account.role)  # before any training
    checkpoint = load_checkpoint(find_model(config, context, for_compile=True), config.image_size)
    model = checkpoint.model
    model.policy = model.policy.with_tiles(config.tiles)
    job = neo.NeoJob(model, target, task.neo, account)
    archive = neo.model_archive(model, target, task.neo.framework)
    details = {"job_name": job.name, "input": job.input_url, "output": job.output_url}
    result = Result("compile", details={**details, "target": target.name, "verified": False})
    result.artifacts["checkpoint"] = context.folder.relative(checkpoint.path)
    packed = save_artifact(result, context.folder, "neo_input", MODEL_ARCHIVE, archive)
    if task.dry_run:
        return dry_run(result, [job.request], {job.input_url: packed})

    destination = context.folder.claim("bundle")
    provenance_file = context.folder.claim(PROVENANCE_FILE)
    with scratch_folder(destination) as scratch:
        # This comes first, so that nothing is paid for a model that fails the gate.
        reference = _reference_bundle(config, context, checkpoint, target, scratch)
        if reference and not reference.bundle:
            return result.ended(reference.status, reference.message)
        try:
            output = job.run(archive)
        except neo.NeoError as error:
            return result.ended("error", str(error))
        result.details["output"] = output
        compiled = storage_for(output).read(output)
        saved = save_artifact(result, context.folder, "neo_output", "compiled.tar.gz", compiled)
        result.message = "Neo's build (compiled.tar.gz) is unverified, and has no bundle."
        if reference and reference.bundle:
            try:
                result.message = job.add_to_bundle(reference.bundle, saved)
            except InputError as error:  # the download is kept all the same
                result.message += f" {error}"
            else:
                (scratch / PROVENANCE_FILE).rename(provenance_file)
                reference.bundle.rename(destination)
                result.artifacts["bundle"] = context.folder.relative(destination)
    if task.verify and not task.allow_unverified:
        remedy = "To accept an unverified build, set task.allow_unverified=true."
        return result.ended("inconclusive", f"{result.message} {remedy}")
    log.warning("%s", result.message)
    return result.ended("inconclusive" if task.verify else "ok", result.message, exit_code=0)


def _reference_bundle(
    config: Config, context: RunContext, checkpoint: Checkpoint, target: Target, folder: Path
) -> CompileResult | None:
    """Compile an fp32 bundle for a CPU. Return None if there are no validation images."""
    try:
        data = open_dataset(config, context, checkpoint.provenance, checkpoint.model.kinds)
        data.validation(checkpoint.provenance)
    except InputError as error:
        if any(key.startswith("dataset") for key in context.named):
            raise
        log.warning("There will be no bundle, as it needs validation images. %s", error)
        return None
    task = replace(config.task_as(CompileTask), precision="fp32", runtime="onnxruntime")
    build = partial(compile_bundle, checkpoint, target.on_cpu(), data, RunFolder(folder))
    reference = build(replace(config, task=task))
    if reference.status == "inconclusive" and not reference.bundle:
        # That is no reason to keep Neo from building.
        log.warning("The gate is inconclusive, so the bundle's thresholds are not tuned.")
        return build(replace(config, task=replace(task, verify=False)))
    return reference
