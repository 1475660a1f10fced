"""Install a new bundle for a site, or go back to the one before.

The new bundle is copied into the site's state folder and verified on this device. A running
watch.py then switches to it, and goes back by itself unless the new bundle becomes healthy.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Optional

from .. import RunnerError
from ..environment import python_of
from ..manifest import CHECKSUM_FIELD, MANIFEST_FILE, check_files, read_manifest
from ..runtimes import PROVIDERS, is_equivalent
from ..service.site import Site
from ..service.site_file import read_site
from ..service.state import (
    BUNDLES,
    UPDATE_LOCK,
    Installed,
    first_bundle,
    is_watched,
    locked,
    provider_in_use,
)
from ..thresholds import changed_thresholds, set_thresholds

_EXIT_BAD_INPUT, _EXIT_REFUSED = 2, 3
_POLL_SECONDS = 0.2
_SPARE_BYTES = 20e6  # that a copy must leave free for the database


def _install(site: Site, state: Path, original: Path, arguments: argparse.Namespace) -> int:
    source, installed = arguments.bundle, Installed.read(state)
    manifest = read_manifest(source)
    check_files(source, manifest["files"])
    if "update.py" not in manifest["files"]:
        raise RunnerError(f"{source} is too old to run a site. Compile it again.")
    site.check_classes([each["name"] for each in manifest["classes"]], f"the bundle {source}")

    # A bundle that never passed its trial is nothing to go back to.
    if installed.is_on_trial:
        installed = installed.before_trial()
    _remove_unused_bundles(state)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{manifest[CHECKSUM_FIELD][:8]}-{os.urandom(2).hex()}"
    copy = state / BUNDLES / name
    try:
        _copy(source, copy, [*manifest["files"], MANIFEST_FILE])
        running = installed.folder(state, original)
        provider = arguments.provider or site.provider or _fallback_in_use(state, running)
        flags = ["--provider", provider] if provider else []
        flags += ["--allow-unverified"] if arguments.allow_unverified else []
        # The service runs every installed bundle in the environment of its first bundle.
        python = str(python_of(original)) if python_of(original).exists() else sys.executable
        if subprocess.call([python, str(copy / "verify.py"), *flags]):
            print(
                f"{source} did not pass verify.py here, so nothing was changed. If it lacks a "
                f"library, add that with {original / 'install.py'}.",
                file=sys.stderr,
            )
            return _EXIT_REFUSED
        _carry_thresholds(running, copy, manifest)
        os.sync()  # a power cut must not leave the record pointing at files that were never written
        Installed(name, installed.current, True, installed.previous).write(state)
        return _await_trial(state, name)
    finally:
        _remove_unused_bundles(state)


def _copy(source: Path, copy: Path, names: List[str]) -> None:
    copy.mkdir(parents=True)
    needed = sum((source / name).stat().st_size for name in names) + _SPARE_BYTES
    if shutil.disk_usage(str(copy)).free < needed:
        raise RunnerError(f"{copy.parent} needs {needed / 1e6:.0f} MB free. Make room there.")
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, copy / name)


def _fallback_in_use(state: Path, running: Path) -> Optional[str]:
    """Return the provider that the running bundle has fallen back on here, if it has."""
    provider = provider_in_use(state)
    with suppress(RunnerError):
        own = read_manifest(running)["target"]["providers"][0]
        if provider in PROVIDERS and not is_equivalent(provider, own):
            return provider
    return None


def _carry_thresholds(running: Path, copy: Path, manifest: Dict[str, Any]) -> None:
    """Repeat in the new bundle any changes that thresholds.py made to the running one."""
    try:
        old = read_manifest(running)
    except RunnerError:
        return
    names = {each["name"] for each in manifest["classes"]}
    settings = [f"{name}={now}" for name, _, now in changed_thresholds(old) if name in names]
    if settings:
        set_thresholds(copy, settings)
        print(f"{len(settings)} thresholds that were changed on this device are kept.")


def _await_trial(state: Path, name: str) -> int:
    print("The bundle is installed. Waiting for it to become healthy.", flush=True)
    while Installed.read(state).is_on_trial:
        if not is_watched(state):
            print("watch.py is not running. It will try the new bundle when it starts.")
            return 0
        time.sleep(_POLL_SECONDS)
    outcome = Installed.read(state)
    if outcome.current != name:
        print(f"The new bundle {outcome.failure}. The one before it runs again.", file=sys.stderr)
        return _EXIT_REFUSED
    print(f"The new bundle is healthy, and runs from {state / BUNDLES / name}.")
    return 0


def _roll_back(site: Site, state: Path, original: Path) -> int:
    installed = Installed.read(state)
    if installed.previous is None:
        raise RunnerError("There is no earlier bundle to go back to. Install one with update.py.")
    earlier = Installed(installed.previous, installed.current)
    folder = earlier.folder(state, original)
    names = [each["name"] for each in read_manifest(folder)["classes"]]
    site.check_classes(names, f"the bundle {folder}")
    earlier.write(state)
    print(f"The site will run {folder if earlier.current else 'its first bundle'} again.")
    if is_watched(state):
        print("watch.py is switching now, and /healthz shows which model is running.")
    return 0


def _remove_unused_bundles(state: Path) -> None:
    now = Installed.read(state)
    for folder in (state / BUNDLES).glob("[0-9]*-*-*-*"):
        if folder.name not in (now.current, now.previous, now.before_previous):
            shutil.rmtree(str(folder), ignore_errors=True)


def main(folder: Path) -> int:
    """Run the bundle's update.py. Return 2 for bad input, and 3 if the new bundle fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--site", type=Path, required=True, metavar="FILE", help="the site file")
    add("bundle", type=Path, nargs="?", metavar="NEW_BUNDLE", help="the new bundle's folder")
    add("--rollback", action="store_true", help="go back to the bundle before the current one")
    add("--provider", choices=list(PROVIDERS), help="verify only on this provider")
    add("--allow-unverified", action="store_true", help="accept a bundle of unverified accuracy")
    arguments = parser.parse_args()
    if bool(arguments.bundle) == arguments.rollback:
        parser.error("give either NEW_BUNDLE or --rollback")
    try:
        site = read_site(arguments.site)
        assert site.state
        with locked(site.state, UPDATE_LOCK):
            folder = first_bundle(site.state, folder)
            if arguments.rollback:
                return _roll_back(site, site.state, folder)
            return _install(site, site.state, folder, arguments)
    except RunnerError as error:
        print(error, file=sys.stderr)
    except OSError as error:
        print(f"Cannot write {error.filename}: {error.strerror}. Check its disk.", file=sys.stderr)
    return _EXIT_BAD_INPUT
