"""Check the bundle on this machine: its hashes, libraries, samples and latency."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, Dict, List

from .. import RunnerError
from ..formats import VERIFICATION_VERSION, write_atomically
from ..manifest import check_files, read_manifest
from ..runtimes import PROVIDERS
from ..thresholds import describe_changes
from .installation import (
    VERIFICATION_FILE,
    diagnose,
    first_provider,
    installation_digest,
    probe_libraries,
)
from .machine import this_machine

_EXIT_STATUSES = {"ok": 0, "error": 2, "gate_failed": 3, "inconclusive": 3}


def _run(folder: Path, arguments: argparse.Namespace) -> Dict[str, Any]:
    """Verify the bundle, print the outcome, and return the contents of verification.json."""
    manifest = read_manifest(folder)
    check_files(folder, manifest["files"])
    target = manifest["target"]
    machine = this_machine()
    libraries = probe_libraries()
    provider = arguments.provider or first_provider(libraries, machine, target)
    faults, warnings = diagnose(libraries, machine, target, provider)
    changes = describe_changes(manifest)
    if changes and not faults:
        warnings.append(changes)
    for warning in warnings:
        print(warning, file=sys.stderr)
    if faults:
        raise RunnerError("\n".join(faults))

    # These need numpy and OpenCV, so they are imported only after both are known to work.
    from ..bundle import Bundle
    from .checks import results_for, verify

    print("Starting the model.", file=sys.stderr)
    bundle = Bundle(folder, [arguments.provider] if arguments.provider else None)
    outcome = dict(verify(bundle, machine, provider, arguments.allow_unverified), warnings=warnings)
    outcome["installation"] = installation_digest(libraries, machine)  # install.py compares this
    _print_outcome(outcome, target)
    if "agreement" in manifest["verification"]:
        print(manifest["verification"]["agreement"]["summary"])
    if arguments.images:
        failures: List[str] = []
        write_atomically(arguments.results, results_for(bundle, arguments.images, failures))
        print(f"Score {arguments.results} with: edgewise task=eval task.predictions=FILE")
        if failures:
            print(*failures, sep="\n", file=sys.stderr)
            outcome.update(status="error", message=f"{len(failures)} images could not be read.")
    return outcome


def _print_outcome(outcome: Dict[str, Any], target: Dict[str, Any]) -> None:
    compared = ", ".join(outcome["outputs_compared"])
    print(
        "{status}: {matched} of {expected} expected detections matched, on {provider} "
        "({machine}), at {latency_ms_p50:.1f} ms an image.".format(**outcome),
        f"These raw outputs were compared too: {compared}." if compared else "",
    )
    if outcome["message"]:
        print(outcome["message"])
    if outcome["level"] != "device" and target.get("architecture") != "host":
        print(
            f"NOT VERIFIED ON THE DEVICE: {outcome['level_reason']}. To verify the bundle, run "
            f"verify.py on a {target['name']} that has the provider {target['providers'][0]}."
        )


def main(folder: Path) -> int:
    """Run the bundle's verify.py. Return 0, or 2 for an error, or 3 if a check does not pass."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--provider", choices=list(PROVIDERS), help="run only on this provider")
    add("--allow-unverified", action="store_true", help="accept a bundle of unverified accuracy")
    add("--output", type=Path, default=folder / VERIFICATION_FILE, help="save the outcome here")
    add("--images", type=Path, help="also predict on every image in this folder")
    add("--results", type=Path, default=folder / "results.json", help="save those predictions here")
    arguments = parser.parse_args()
    try:
        outcome = _run(folder, arguments)
    except Exception as error:  # a runtime that fails as it runs can raise anything
        message = str(error)
        if not isinstance(error, RunnerError):
            cause = f"{type(error).__name__}: {message.strip()}"
            message = f"The bundle cannot run ({cause}). Check the installation against README.md."
        print(message, file=sys.stderr)
        outcome = {"status": "error", "message": message}
    text = json.dumps(dict(format=VERIFICATION_VERSION, **outcome), indent=2)
    try:
        write_atomically(arguments.output, [text, "\n"])
    except RunnerError as error:
        print(error, "To save the outcome elsewhere, use --output.", file=sys.stderr)
    return _EXIT_STATUSES[outcome["status"]]
