import gc
import io
import json
import os
import sys
import threading
import urllib.error
import urllib.request
from contextlib import closing
from functools import partial

import cv2
import numpy as np
import psutil
import pytest

from edgewise.runner import InputError, RunnerError
from edgewise.runner.bundle import Bundle
from edgewise.runner.formats import write_atomically
from edgewise.runner.imaging.drawing import class_colour
from edgewise.runner.video import Watcher
from edgewise.runner.video.live_view import LiveView
from edgewise.runner.video.recorder import record
from tests.integration.release.frozen import GOLDEN
from tests.unit.runner.scenes import moving_square, write_clip
from tests.unit.runner.video.recordings import record as record_video
from tests.unit.runner.video.squares import finds_squares

GATE = {"gate": [80, 0, 80, 120]}


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "clip.mp4")


@pytest.mark.parametrize("stride", [1, 3])
def test_files_lose_no_frame_to_a_slow_model_and_take_turns(stride, clip):
    watcher = Watcher(finds_squares(0.002), [clip] * 3, lines=GATE, stride=stride, files_at_once=2)
    seen = list(watcher)
    for source, counts in enumerate(watcher.counts()["sources"]):
        frames = [(each.number, each.seconds) for each in seen if each.source == source]
        assert frames == [(number, number / 25) for number in range(0, 50, stride)]
        assert (counts["dropped"], counts["lines"]["gate"]["right"]) == (0, {"square": 1})
    assert {each.source for each in seen[:16]} == {0, 1}


def test_the_last_frame_has_the_events_of_tracks_that_end_with_the_file(tmp_path):
    regions = {"lines": {"gate": [82, 0, 82, 120]}, "zones": {"bay": [20, 20, 150, 100]}}
    seen = list(Watcher(finds_squares(), write_clip(tmp_path / "clip.mp4", 25), **regions))
    assert len(seen) == 25
    assert {event["event"] for event in seen[-1].events} == {"crossed", "left"}


def test_counts_go_into_a_pipe_and_do_not_replace_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomically(pipe, ["{}"])
        assert (reader.read(), pipe.is_fifo()) == ("{}", True)


def test_a_line_can_be_for_one_source_and_one_outside_the_frame_is_refused(clip):
    watcher = Watcher(finds_squares(), [clip] * 2, lines={"long@1": [80, 0, 80, 720]})
    list(watcher)
    assert [list(each["lines"]) for each in watcher.counts()["sources"]] == [[], ["long"]]
    assert "The line long reaches far beyond the 160 x 120 frame" in watcher.warnings[0]
    with pytest.raises(InputError, match=r"clip\.mp4: The line far lies outside the 160 x 120"):
        list(Watcher(finds_squares(), clip, lines={"far": [900, 0, 900, 9]}))
    with pytest.raises(RunnerError, match="far@2 names no source"):
        Watcher(finds_squares(), [clip] * 2, lines={"far@2": [900, 0, 900, 9]})


def test_sources_of_different_sizes_share_fractions_but_not_pixels(clip, tmp_path):
    large = record_video(tmp_path / "large.mp4", picture=lambda number: enlarged(number, 2))
    with pytest.raises(InputError, match=r"The line gate is in pixels, but .* 320 x 240"):
        list(Watcher(finds_squares(), [clip, large], lines=GATE))
    lines = {"all": [0.5, 0, 0.5, 1], "own@0": GATE["gate"], "own@1": [160, 0, 160, 240]}
    watcher = Watcher(finds_squares(), [clip, large], lines=lines)
    assert sorted(event["line"] for seen in watcher for event in seen.events) == [
        *["all"] * 2,
        *["own"] * 2,
    ]


@pytest.mark.parametrize("change", [10, 22, 24, 40])
@pytest.mark.parametrize("factor", [0.5, 3])
def test_lines_and_tracks_follow_a_change_of_resolution(change, factor, tmp_path):
    for number in range(50):
        cv2.imwrite(f"{tmp_path}/{number}.png", enlarged(number, factor if number >= change else 1))
    watcher = Watcher(finds_squares(), tmp_path, lines=GATE, fps=25)
    list(watcher)
    (counts,) = watcher.counts()["sources"]
    assert counts["lines"]["gate"] == {"left": {}, "right": {"square": 1}}
    assert counts["tracks"] == {"square": 1}


def enlarged(number, factor):
    return cv2.resize(moving_square(number), None, fx=factor, fy=factor)


def test_a_broken_file_is_raised_after_the_others_are_done(clip, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"nothing")
    watcher = Watcher(finds_squares(), [tmp_path / "broken.mp4", clip])
    with pytest.raises(RunnerError, match=r"Cannot decode the video .*broken\.mp4"):
        list(watcher)
    assert [each["frames"] for each in watcher.counts()["sources"]] == [0, 50]


@pytest.mark.parametrize("stage", ["prepare", "forward", "decode"])
def test_a_crash_in_any_thread_is_raised_and_the_counts_are_saved(stage, clip, tmp_path):
    threads = threading.active_count()
    model = finds_squares()._replace(**{stage: lambda *_: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        record(Watcher(model, clip, lines=GATE), counts=tmp_path / "counts.json")
    assert json.loads((tmp_path / "counts.json").read_text())["sources"][0]["frames"] == 0
    assert threading.active_count() <= threads


@pytest.mark.parametrize("size", [(1920, 1080), (1001, 563), (90, 130)])
def test_a_frame_gives_what_the_same_picture_gives_as_a_file(size, nano_bundle, tmp_path):
    picture = cv2.resize(cv2.imread(str(nano_bundle / "samples/0.jpg")), size)
    path = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, size)
    writer.write(picture)
    writer.release()
    bundle = Bundle(nano_bundle, ["cpu"])
    (seen,) = Watcher(bundle, path, threshold=0.01)
    from_file = bundle.confident(cv2.imencode(".png", seen.frame)[1].tobytes(), 0.01)
    assert len(from_file) > 0
    for field in ("boxes", "scores", "labels"):
        assert np.array_equal(getattr(seen.detections, field), getattr(from_file, field))


def test_what_is_recorded(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    watcher = Watcher(finds_squares(), "clip.mp4", lines=GATE, zones={"bay": [20, 20, 60, 100]})
    events, rows = io.StringIO(), io.StringIO()
    record(
        watcher,
        predictions=rows,
        events=events,
        counts=tmp_path / "counts.json",
        mot_paths=[tmp_path / "mot.txt"],
        video_paths=[tmp_path / "drawn.mp4"],
    )
    stored = GOLDEN.with_name("v2")  # these two are the first version of their formats
    counts = json.loads((tmp_path / "counts.json").read_text())
    assert counts["sources"][0].pop("lost") == []  # a field that was added since
    assert counts == json.loads((stored / "counts.json").read_text())
    golden = (stored / "events.jsonl").read_text().splitlines()
    for line, stored_line in zip(events.getvalue().splitlines(), golden, strict=True):
        event, stored_event = json.loads(line), json.loads(stored_line)
        assert event.pop("frame") == pytest.approx(stored_event.pop("frame"), abs=1)
        assert event == pytest.approx(stored_event, abs=0.05)

    row = json.loads(rows.getvalue().splitlines()[9])
    assert (row["frame"], row["track_id"], row["category_id"]) == (row["seconds"] * 25, 1, 7)
    mot = np.loadtxt(tmp_path / "mot.txt", delimiter=",")[9].tolist()
    x, y, width, height = row["bbox"]
    assert mot == [row["frame"] + 1, 1, x + 1, y + 1, width, height, 0.9, -1, -1, -1]

    drawn = [seen.frame for seen in Watcher(finds_squares(), tmp_path / "drawn.mp4")]
    assert len(drawn) == 50
    tab = drawn[35][36:48, 100:160].reshape(-1, 3)
    assert np.abs(tab - class_colour(0)[::-1]).sum(1).min() < 30


@pytest.mark.slow
def test_memory_is_flat_over_20000_frames(tmp_path):
    path = write_clip(tmp_path / "long.mp4", 20_000)
    # A lost track ends before the next square comes, so that there are 400 of them.
    regions = {"lines": GATE, "zones": {"bay": [20, 20, 60, 100]}, "max_lost_seconds": 0.2}
    watcher = Watcher(finds_squares(), path, **regions)
    used = []

    def measure(line):
        if watcher.watched[0].frames in range(2_000, 20_001, 2_000):
            gc.collect()
            used.append((sys.getallocatedblocks(), psutil.Process().memory_info().rss))

    video = tmp_path / "drawn.mp4"
    record(watcher, report=measure, report_seconds=0, video_paths=[video])
    blocks = used[-1][0] - used[0][0]
    # A leak shows in all nine intervals, whereas the allocator grows the heap only now and then.
    resident = 9 * np.median(np.diff([rss for _, rss in used]))
    assert watcher.counts()["sources"][0]["lines"]["gate"]["right"] == {"square": 400}
    assert blocks < 1_500  # the cache of captions, which fills
    assert len(used) == 10
    assert resident < 10 << 20


def test_the_live_view_serves_a_page_and_drawn_frames_to_this_machine(tmp_path):
    watcher = Watcher(finds_squares(0.01), write_clip(tmp_path / "clip.mp4", 3000), lines=GATE)
    done = threading.Event()
    with closing(LiveView(["<b>"], "127.0.0.1", 0)) as view:
        recording = threading.Thread(
            target=partial(record, watcher, stopping=done.is_set, view=view)
        )
        recording.start()
        try:
            assert view.url.startswith("http://127.0.0.1:")
            page = urllib.request.urlopen(view.url).read().decode()
            with urllib.request.urlopen(view.url + "0.mjpg") as stream:
                headers = [stream.readline() for _ in range(4)]
                jpeg = stream.read(int(headers[2].split()[1]))
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(urllib.request.Request(view.url, None, {"Host": "a.test"}))
            with pytest.raises(RunnerError, match="another port"):
                LiveView([], "127.0.0.1", int(view.url.rpartition(":")[2].strip("/")))
        finally:
            done.set()
            recording.join()
    assert 'src="/0.mjpg"' in page
    assert "&lt;b&gt;" in page
    frame = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert frame[110, 80] > 200  # the line
