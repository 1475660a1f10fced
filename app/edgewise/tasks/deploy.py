"""task=deploy: create, update or delete a SageMaker endpoint."""

import logging
from dataclasses import replace

from edgewise.aws.account import Account
from edgewise.aws.api import Request, dry_run
from edgewise.aws.deployment import Deployment, choose_variant
from edgewise.aws.endpoint_check import SERVERLESS_REQUEST_BYTES, EndpointCheck, ValidationGate
from edgewise.aws.endpoints import LiveEndpoint, delete_command, delete_endpoint, scaling_requests
from edgewise.aws.hosting import HostedBundle
from edgewise.aws.temporary_endpoint import delete_abandoned
from edgewise.config.schema.root import Config
from edgewise.config.schema.tasks import DeployTask
from edgewise.errors import GateError, InputError
from edgewise.evaluation.gate.evidence import model_label_warning, without_model_labels
from edgewise.inference.endpoint import REQUEST_BYTES
from edgewise.runner.manifest import MODEL_FILE
from edgewise.runs.context import RunContext
from edgewise.runs.result import Result
from edgewise.storage.s3_access import s3_access
from edgewise.tasks.datasets import open_dataset

log = logging.getLogger(__name__)


def run(config: Config, context: RunContext) -> Result:
    """Deploy the bundle to `endpoint`, once it has given the right answers on a temporary one."""
    task = config.task_as(DeployTask)
    account = Account(config.aws, task.dry_run)
    if task.delete:
        return _delete(config.endpoint, account, task.dry_run or task.preview)
    bundle = HostedBundle(config.checkpoint, "deploy")
    if refusal := bundle.refusal(task.allow_unverified, _will_score(task, bundle)):
        return Result("deploy", "inconclusive", message=refusal)
    if agreement := bundle.manifest["verification"].get("agreement"):
        log.warning("%s", agreement["summary"])
    endpoint = config.endpoint or f"edgewise-{bundle.manifest['files'][MODEL_FILE][:8]}"
    live = None if task.dry_run else LiveEndpoint.read(account.api, endpoint)
    config = replace(config, aws=live.complete(config.aws)) if live else config
    with s3_access(config.aws):
        return _deploy(config, context, bundle, endpoint, live)


def _will_score(task: DeployTask, bundle: HostedBundle) -> bool:
    """Return whether the endpoint is to be gated on the validation set."""
    return task.verify and (bundle.is_neo_build if task.score is None else task.score)


def _deploy(
    config: Config, context: RunContext, bundle: HostedBundle, name: str, live: LiveEndpoint | None
) -> Result:
    task = config.task_as(DeployTask)
    account = Account(config.aws, task.dry_run)
    names_count = "task.instance_count" in context.named or task.instance_count > 1
    variant = choose_variant(task, task.instance_count if names_count else None, bundle, live)
    plan = Deployment(name, live, bundle, variant, task.image, account)
    scaling = []
    if task.autoscaling.is_set:
        scaling = scaling_requests(task.autoscaling, account, name, variant, live is not None)

    result = Result("deploy", details={"endpoint": name, "model": plan.name})
    result.details |= {"archive": plan.archive_url, "image": plan.image}
    packed = bundle.save_archive(result, context.folder)
    if live:
        changes = plan.changes(live)
        result.details["changes"] = changes
        log.info("%s gets the new model%s", name, ", and:" if changes else ".")
        for line in changes:
            log.info("  %s", line)
        log.info("All else stays as it is.")
    if task.dry_run or task.preview:
        if task.verify:
            log.info("The model would first be checked on a temporary endpoint.")
        result = dry_run(result, plan.requests + scaling, {plan.archive_url: packed})
        if task.dry_run:
            return result.ended("ok", f"{result.message} An endpoint that exists would be updated.")
        return result.ended("ok", "A preview: nothing was changed.")

    gate = None
    if _will_score(task, bundle):
        provenance, kinds = bundle.predictor.provenance, bundle.predictor.kinds
        data = open_dataset(config, context, provenance, kinds)
        max_bytes = REQUEST_BYTES if "InstanceType" in variant else SERVERLESS_REQUEST_BYTES
        images = without_model_labels(data.validation(provenance), kinds)
        if (problem := model_label_warning(images, kinds)) and not task.allow_unverified:
            return result.ended(
                "inconclusive",
                f"The endpoint cannot be gated: {problem}. Nothing was changed. Correct the labels "
                "of more images, or set task.allow_unverified=true.",
            )
        gate = ValidationGate(bundle, images, task, max_bytes)
    check = EndpointCheck(config.aws.region, bundle, plan.needs_gpu, gate)
    result.details["check"] = check.findings
    if not task.verify:
        log.warning("With task.verify=false, a model that cannot load may replace a good one.")
    delete_abandoned(account.api)
    try:
        if task.verify:
            plan.check_on_temporary_endpoint(check, keeps_count=not names_count)
        plan.roll_out(check if task.verify else None)
    except GateError as error:
        result = result.ended("gate_failed", str(error))
    else:
        result.message = _finish(name, "updated" if live else "created", account, scaling)
    delete_abandoned(account.api)  # again, for a run that was killed just before this one began
    result.metrics = gate.metrics if gate else {}
    return result


def _finish(endpoint: str, done: str, account: Account, scaling: list[Request]) -> str:
    """Set up any autoscaling, and return the message of the result."""
    try:
        for request in scaling:
            account.api.send(request)
    except InputError as error:
        raise InputError(f"{endpoint} was {done}, but its scaling was not set. {error}") from None
    message = f"The endpoint was {done}, and bills until you run: {delete_command(endpoint)}"
    log.info("%s", message)
    return message


def _delete(endpoint: str | None, account: Account, is_dry_run: bool) -> Result:
    if not endpoint:
        raise InputError("task.delete=true needs endpoint=NAME.")
    if is_dry_run:
        return dry_run(
            Result("deploy"), [Request("DeleteEndpoint", {"EndpointName": endpoint})], {}
        )
    try:
        delete_endpoint(account.api, endpoint)
    finally:  # a first deployment that was killed has left only its temporary endpoint
        delete_abandoned(account.api)
    log.info("Deleted the endpoint %s.", endpoint)
    return Result("deploy", message="Deleted.", details={"endpoint": endpoint})
