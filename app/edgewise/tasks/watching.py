"""Building a Watcher from the keys of `task=infer`, for that task and for `api.watch`."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import fields
from pathlib import Path
from typing import Any

from edgewise.config.schema.rules import as_texts, enforce
from edgewise.config.schema.tasks import InferTask, TaskConfig
from edgewise.errors import GateError, InputError, suggest
from edgewise.evaluation.gate.counts import ExpectedCounts, count_verdict
from edgewise.inference import Predictor
from edgewise.inference.opening import stages_of
from edgewise.inference.sources import find_sources
from edgewise.runner.postprocess.detections import Selection
from edgewise.runner.video import Watcher
from edgewise.runner.video.editor import DEFAULT_PORT, serve_editor
from edgewise.runner.video.live_view import LiveView
from edgewise.runner.video.recorder import recorded
from edgewise.runner.video.sources import Source
from edgewise.runner.video.steps import Seen, Steps
from edgewise.runner.video.writer import VIDEO_SUFFIXES
from edgewise.signals import StopRequest

log = logging.getLogger(__name__)

_NOT_OPTIONS = {"source", *(field.name for field in fields(TaskConfig))}
OPTIONS = [field.name for field in fields(InferTask) if field.name not in _NOT_OPTIONS]


def is_tracking(task: InferTask) -> bool:
    """Return whether any key asks for tracks."""
    has_ground = task.ground is not None
    return bool(task.track or task.mot or task.lines or task.zones or task.expected or has_ground)


def selection_for(task: InferTask, predictor: Predictor) -> Selection:
    """Return the filter that the thresholds, `only` and `agnostic_nms` describe."""
    names = [category.name for category in predictor.categories]
    defaults = Selection(names, predictor.thresholds, task.threshold).thresholds.tolist()
    return Selection(names, defaults, task.thresholds, as_texts(task.only), task.agnostic_nms)


def edit(task: InferTask, videos: Sequence[Source]) -> None:
    """Serve the editor of lines and zones until Ctrl-C or SIGTERM."""
    port = DEFAULT_PORT if task.view is None else task.view
    with StopRequest() as stopping:
        serve_editor(videos, _regions(task), task.view_host, port, stopping, _inform)


class TaskWatcher(Watcher):
    """A Watcher with the settings of `task=infer`. `options` are any further ones of `Watcher`.

    Attributes:
        expected: The true counts, which may be none.
    """

    def __init__(
        self, task: InferTask, predictor: Predictor, videos: Sequence[Source], **options: Any
    ) -> None:
        super().__init__(
            stages_of(predictor),
            videos,
            track=is_tracking(task),
            ground=task.ground,
            fps=task.fps,
            selection=selection_for(task, predictor),
            stride=task.stride,
            max_lost_seconds=task.max_lost_seconds,
            **_regions(task),
            **options,
        )
        self._task = task
        names = [category.name for category in predictor.categories]
        self.expected = ExpectedCounts(
            task.expected, [each.counter for each in self.watched], names
        )

    def open_view(self, stack: ExitStack) -> LiveView | None:
        """Start the live view if `task.view` asks for it. `stack` closes it."""
        if self._task.view is None:
            return None
        names = [source.name for source in self.sources]
        view = LiveView(names, self._task.view_host, self._task.view, _regions(self._task))
        log.info("The live view is at %s", view.url)
        return stack.enter_context(closing(view))


class ApiWatcher(TaskWatcher):
    """The Watcher of `api.watch`, which acts on its options while the caller iterates over it."""

    def __init__(self, predictor: Predictor, sources: Any, options: Mapping[str, Any]) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        self._paths = {name: _take_path(given, name) for name in ("draw", "mot")}
        if isinstance(given.get("threshold"), Mapping):
            given["thresholds"] = {**given.pop("threshold"), **given.get("thresholds", {})}
        if "classes" in given:
            given["only"] = [*as_texts(given.pop("classes")), *as_texts(given.get("only"))]
        if self._paths["mot"]:
            given["track"] = True
        task = InferTask("", "infer", **{"draw": False, **given})
        enforce(task)
        if task.edit or task.mot:
            raise InputError(
                "edit=True and mot=True are for api.infer, which has a run's folder. In api.watch, "
                'the editor is part of view=PORT, and mot takes a path such as "tracks.txt".'
            )
        listed = sources if isinstance(sources, list | tuple) else [sources]
        videos = [video for source in listed for video in _videos(source)]
        if len(videos) > 1 and any(self._paths.values()):
            raise InputError("A path for draw or mot takes one source. For several, use api.infer.")
        super().__init__(task, predictor, videos)

    def steps(
        self, stopping: Callable[[], bool] = lambda: False, max_seconds: float | None = None
    ) -> Steps:
        """Yield the steps of `Watcher.steps`, while showing and saving what was asked for."""
        task = self._task
        with ExitStack() as stack:
            yield from recorded(
                self,
                super().steps(stopping, max_seconds or task.max_seconds),
                mot_paths=self._paths["mot"],
                video_paths=self._paths["draw"],
                view=self.open_view(stack),
                frames="drawn" if task.draw else "untouched",
            )

    def __iter__(self) -> Iterator[Seen]:
        """Yield every frame, and then raise GateError if the counts are not the `expected` ones."""
        yield from super().__iter__()
        has_passed, verdict = count_verdict(self.expected.compare(), self._task.max_count_error)
        if not has_passed:
            raise GateError(verdict, self.counts())


def check_options(options: Mapping[str, Any]) -> None:
    """Raise InputError for the first option that `api.watch` does not know."""
    for name in options:
        if name not in OPTIONS:
            raise InputError(f"api.watch has no option {name}. {suggest(name, OPTIONS)}")


def _take_path(options: dict[str, Any], name: str) -> list[Path]:
    """Remove an option if it is a path, and return that path as a list of one or none."""
    if not isinstance(options.get(name), str | os.PathLike):
        return []
    path = Path(options.pop(name))
    if path.exists():
        raise InputError(f"{name}={path} exists already. Give a new path, or delete that file.")
    if name == "draw" and path.suffix.lower() not in VIDEO_SUFFIXES:
        raise InputError(f"draw={path} must end in .mp4 or .webm.")
    return [path]


def _videos(given: Any) -> list[Source]:
    source = given if isinstance(given, Source) else Source(given)
    if source is given or not source.is_file or Path(given).expanduser().is_file():
        return [source]
    _, videos = find_sources([str(given)], as_frames=True)
    return videos or [source]


def _regions(task: InferTask) -> dict[str, Any]:
    return {"lines": task.lines, "zones": task.zones, "anchor": task.anchor}


def _inform(line: str) -> None:
    log.info("%s", line)
