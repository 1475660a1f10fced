"""A site whose camera is a recording counts each of its frames once, however often it starts."""

import shutil
from contextlib import closing

import cv2
import pytest

from edgewise.runner.service.database import Database
from edgewise.runner.service.problems import Problems
from edgewise.runner.service.site import Camera, Site
from edgewise.runner.service.watching import Service
from edgewise.runner.video import Watcher
from edgewise.runner.video.sources import Source
from tests.unit.runner.scenes import moving_square, write_clip
from tests.unit.runner.video.squares import finds_squares

GATE = {"gate": [0.5, 0, 0.5, 1]}


@pytest.fixture
def start(tmp_path):
    """Run the site on a source. Gives the frames that it examined, and its total of crossings."""

    def start(source, frames=None, stride=1):
        site = Site("dock", tmp_path, [Camera("door", str(source), GATE, {})])
        watcher = Watcher(finds_squares(), source, lines=GATE, fps=25, stride=stride)
        (watched,) = watcher.watched
        with Service(site, watcher, ("", "cpu"), Problems(print, str), lambda _: None) as service:
            list(service.follow(watcher.steps(lambda: watched.frames == frames)))
        with closing(Database(tmp_path / "site.db")) as database:
            ((total, events),) = database.query(
                "SELECT (SELECT sum(amount) FROM totals), count(*) FROM events"
            )
        running = watched.counter.counts()["lines"]["gate"]["right"]  # as MQTT publishes it
        assert total == events == running["square"]
        return watched.frames, total

    return start


@pytest.mark.parametrize("stride", [1, 3])
def test_a_file_is_counted_once_under_any_name(stride, start, tmp_path, capsys):
    clip = write_clip(tmp_path / "clip.mp4", 101)
    assert start(clip, stride=stride)[1] == 2
    assert "already counted" not in capsys.readouterr().out
    assert start(clip, stride=stride) == (0, 2)
    assert "door skips the frames of its file" in capsys.readouterr().out
    assert start(shutil.copy(clip, tmp_path / "copy.mp4"), stride=stride) == (0, 2)


def test_a_new_file_in_the_same_place_is_counted_and_the_old_one_is_remembered(start, tmp_path):
    first = write_clip(tmp_path / "first.mp4", 100)
    clip = shutil.copy(first, tmp_path / "clip.mp4")
    assert start(clip) == (100, 2)
    assert start(write_clip(clip, 50)) == (50, 3)
    assert start(first) == (0, 3)


@pytest.mark.parametrize("frames", [35, 60, 77])
def test_a_file_that_was_interrupted_goes_on_from_there(frames, start, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 150)
    start(clip, frames)
    assert start(clip) == (150 - frames, 3)


def test_a_folder_of_frames_is_counted_once(start, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for number in range(50):
        cv2.imwrite(f"{folder}/{number}.png", moving_square(number))
    assert [start(folder), start(folder)] == [(50, 1), (0, 1)]


def test_a_download_is_known_by_its_address_and_a_camera_is_always_new():
    urls = ["//127.0.0.1/a.mp4?n=1", "//me:hunter2@127.0.0.1/a.mp4?n=1", "//127.0.0.1/a.mp4?n=2"]
    plain, with_login, other = (Source(f"http:{url}").fingerprint() for url in urls)
    assert plain == with_login != other
    assert Source(0).fingerprint() == Source("v4l2src num-buffers=9 ! jpegdec").fingerprint() == ""
