"""The tracker and the counter together, on the scenes in which counts used to go wrong."""

import cv2
import numpy as np
import pytest

from edgewise.runner import InputError, RunnerError
from edgewise.runner.postprocess.detections import Detections
from edgewise.runner.tracking import Counter, Tracker
from tests.unit.runner.scenes import boxes_at

SIZE = (640, 360)
GATE = {"gate": [320, 0, 320, 360]}


def watch(frames, fps=10, least_visible=0.0, **settings):
    """Count frames of (x, y, width, height, label) boxes, which are clipped as a detector's are."""
    tracker, counter = Tracker(fps), Counter(["car", "truck"], **settings)
    events = []
    for number, objects in enumerate(frames):
        rows = np.array(objects, float).reshape(-1, 5)
        corners = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]).clip(0, SIZE * 2)
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        found = Detections(boxes, 0.9 - 0.2 * rows[:, 4], rows[:, 4].astype(int))
        seen = np.flatnonzero(boxes[:, 2:].prod(1) > least_visible * rows[:, 2:4].prod(1))
        tracked = tracker.update(found.take(seen))
        events += counter.update(tracked, number / fps, tracker.ended, SIZE, tracker.began)
    return events + counter.finish(), counter


def directions(frames, **settings):
    return [event["direction"] for event in watch(frames, **settings)[0]]


def car_at(xs):
    return [[] if x is None else [(x - 40, 150, 80, 50, 0)] for x in xs]


def people(feet):
    return [[(x - 30, y - 180, 60, 180, 0)] for x, y in feet]


def test_a_line_and_a_zone_on_the_floor_count_a_person_by_the_feet():
    walk = people((300, y) for y in range(270, 335, 3))
    floor = {"lines": {"step": [0, 300, 640, 300]}, "zones": {"mat": [200, 310, 400, 350]}}
    events, counter = watch(walk, **floor)
    assert [each["event"] for each in events] == ["entered", "crossed", "left"]
    assert not counter.advice()

    events, counter = watch(walk, anchor="centre", **floor)
    assert not events
    for advice in counter.advice().values():
        assert "task.anchor=bottom or --anchor bottom, which would have counted 1" in advice
    assert list(counter.advice()) == ["The line step", "The zone mat"]


def test_a_line_at_waist_height_is_explained_and_one_that_nothing_meets_is_not():
    lines = {"waist": [320, 150, 320, 250], "sky": [320, 0, 320, 40]}
    _, counter = watch(people((x, 300) for x in range(200, 450, 10)), lines=lines)
    (advice,) = counter.advice().values()
    assert "The line waist counted nothing, although 1" in advice
    assert "on the floor" in advice
    assert "task.anchor=centre" in advice
    assert not counter.advice(least_objects=2)


ACROSS = [(x, 300) for x in range(200, 450, 10)]
UP_TO_AND_BACK = [(x, 300) for x in (*range(200, 311, 10), *range(310, 200, -10))]
APPROACHING = [(320, y) for y in range(240, 340, 4)]


@pytest.mark.parametrize(
    ("feet", "kind", "points", "names_the_floor", "names_the_centre"),
    [
        (ACROSS, "lines", [320, 110, 320, 160], True, False),  # at the height of the head
        (APPROACHING, "lines", [200, 200, 440, 200], True, True),
        (ACROSS, "zones", [300, 180, 340, 240], True, True),
        (ACROSS, "zones", [300, 110, 340, 160], True, False),
        (UP_TO_AND_BACK, "lines", [320, 0, 320, 360], False, False),
        (UP_TO_AND_BACK, "zones", [330, 200, 400, 350], False, False),
        (ACROSS, "lines", [0, 280, 640, 280], False, False),  # along the path
        (APPROACHING, "lines", [340, 280, 600, 280], False, False),  # beside the path
        ([(318 + n % 2 * 4, 300) for n in range(30)], "lines", [320, 0, 320, 360], False, False),
    ],
)
def test_the_floor_and_the_other_anchor_are_only_advised_on_evidence(
    feet, kind, points, names_the_floor, names_the_centre
):
    (advice,) = watch(people(feet), **{kind: {"a": points}})[1].advice().values()
    assert ("floor" in advice, "anchor=centre" in advice) == (names_the_floor, names_the_centre)


@pytest.mark.parametrize("stop", [314, 326])
@pytest.mark.parametrize("again", [314, 326])
@pytest.mark.parametrize("hidden", [30, 80])
def test_an_object_that_is_hidden_on_the_line_counts_once_or_not_at_all(stop, again, hidden):
    start = [*range(stop - 150, stop, 10), *[stop] * 6, *[None] * hidden, *[again] * 3]
    assert directions(car_at([*start, *range(again, 500, 10)]), lines=GATE) == ["right"]
    assert directions(car_at([*start, *range(again, 100, -10)]), lines=GATE) == []


def test_an_object_that_never_comes_back_from_just_past_the_line_counts_later():
    events, _ = watch(car_at([*range(176, 326, 10), *[326] * 6, *[None] * 150]), lines=GATE)
    assert [(each["direction"], round(each["seconds"])) for each in events] == [("right", 12)]


def test_two_objects_that_use_one_doorway_in_turn_both_count():
    going_in, coming_out = range(180, 331, 10), range(330, 180, -10)
    assert directions(car_at([*going_in, *[None] * 30, *coming_out]), lines=GATE) == [
        "right",
        "left",
    ]


@pytest.mark.parametrize("step", [3, 12, 35])
@pytest.mark.parametrize("anchor", ["bottom", "centre"])
@pytest.mark.parametrize(
    ("line", "axis", "way_out", "way_in"),
    [
        ([635, 0, 635, 360], 0, "right", "left"),
        ([5, 0, 5, 360], 0, "left", "right"),
        ([0, 355, 640, 355], 1, "down", "up"),
        ([0, 5, 640, 5], 1, "up", "down"),
    ],
)
def test_a_line_near_any_edge_counts_both_ways(line, axis, way_out, way_in, anchor, step):
    move = np.eye(5)[axis] * step * (1 if way_out in ("right", "down") else -1)
    leaving = [[np.add((280, 140, 80, 80, 0), n * move)] for n in range(500 // step)]
    settings = {"lines": {"door": line}, "anchor": anchor, "least_visible": 0.5}
    assert directions(leaving, **settings) == [way_out]
    assert directions(leaving[::-1], **settings) == [way_in]


def test_what_only_stands_at_the_edge_or_walks_away_does_not_cross_a_line_there():
    noise = np.random.default_rng(0).normal(0, 2, 200)
    parked = [[] if n % 50 < 30 else [(580 + x, 150, 120, 60, 0)] for n, x in enumerate(noise)]
    assert directions(parked, lines={"door": [632, 0, 632, 360]}) == []
    away = [[(300, 0, height / 3, height, 0)] for height in range(300, 150, -5)] + [[]] * 30
    assert directions(away, lines={"far": [0, 60, 640, 60]}) == []
    assert directions(away[::-1], lines={"far": [0, 60, 640, 60]}) == []


def test_an_object_that_was_lost_before_a_pause_is_not_carried_on_to_the_edge():
    tracker, counter = Tracker(fps=10), Counter(["car"], GATE)
    scenes = [boxes_at((x, 100)) for x in range(50, 150, 10)] + [_nothing()] * 2
    for seconds, found in zip([*np.arange(11) / 10, 60], scenes, strict=True):
        assert not counter.update(tracker.update(found, seconds), seconds, tracker.ended, SIZE)
    assert tracker.ended == [1]


def test_a_line_or_zone_that_is_drawn_nearly_to_the_bottom_meets_a_clipped_box():
    walk = people((x, 420) for x in range(200, 450, 10))
    events, _ = watch(walk, lines={"a": [320, 0, 320, 358]}, zones={"b": [300, 200, 340, 358]})
    assert sorted(each["event"] for each in events) == ["crossed", "entered", "left"]


@pytest.mark.parametrize("parted", [[0], [10], range(10, 18), range(0, 80, 2), range(0, 25)])
def test_an_object_with_boxes_of_two_classes_counts_once(parted):
    def frame(n):
        x = 50 + 6 * n
        truck = (x - 10, 145, 100, 60, 1) if n in parted else (x - 2, 149, 84, 52, 1)
        return [(x, 150, 80, 50, 0), truck]

    events, _ = watch(map(frame, range(80)), fps=25, lines=GATE)
    assert [each["category"] for each in events] == ["car"]


def test_two_objects_of_different_classes_that_overlap_both_count():
    rider = [[(x, 100, 60, 120, 0), (x - 10, 140, 80, 100, 1)] for x in range(100, 500, 10)]
    assert directions(rider, lines=GATE) == ["right", "right"]
    passing = [[(x, 150, 80, 50, 0), (560 - x, 150, 80, 50, 1)] for x in range(100, 460, 10)]
    assert sorted(directions(passing, lines=GATE)) == ["left", "right"]


def test_a_fast_object_counts_from_its_first_detection():
    assert directions(car_at([None, 290, 360, None, 500, 570]), fps=5, lines=GATE) == ["right"]


def test_fractions_take_their_directions_from_the_frames_shape():
    _, counter = watch([[]], lines={"a": [0.3, 0.2, 0.7, 0.8], "b": [0.5, 0, 0.5, 1]})
    assert [list(ways) for ways in counter.counts()["lines"].values()] == [
        ["up", "down"],
        ["left", "right"],
    ]
    with pytest.raises(RunnerError, match="frame_size"):
        Counter(["car"], {"a": [0.5, 0, 0.5, 1]}).update(Tracker().update(_nothing()), 0)


@pytest.mark.parametrize("points", [[640, 0, 640, 720], [600, -90, 800, 20], [700, 0, 900, 99]])
def test_a_line_outside_the_frame_is_refused(points):
    with pytest.raises(InputError, match="The line a lies outside the 640 x 360 frame"):
        watch([[]], lines={"a": points})


@pytest.mark.parametrize("points", [[0.5, 0, 0.5, 360], [0.5, -0.1, 0.5, 1.1]])
def test_fractions_and_pixels_in_one_line_are_refused(points):
    with pytest.raises(RunnerError, match="mixes fractions"):
        Counter(["car"], {"a": points})


ROAD = np.array([[250, 80, 0, 30], [390, 80, 7, 30], [600, 340, 7, 0], [40, 340, 0, 0]], "f4")


@pytest.mark.parametrize("fps", [5, 25])
@pytest.mark.parametrize("speed", [1.4, 12])
@pytest.mark.parametrize("unit", [(1, 1), SIZE], ids=["pixels", "fractions"])
def test_speed_is_measured_on_the_ground(speed, fps, unit):
    to_frame = cv2.getPerspectiveTransform(ROAD[:, 2:].copy(), ROAD[:, :2].copy())
    frames = []
    for metres in np.arange(20, 1, -speed / fps):
        corners = np.array([[[2.6, metres], [4.4, metres]]])
        (left, y), (right, _) = cv2.perspectiveTransform(corners, to_frame)[0]
        frames.append([(left, y - 0.8 * (right - left), right - left, 0.8 * (right - left), 0)])
    ground = ROAD / (*unit, 1, 1)
    (event,), _ = watch(frames, fps, lines={"a": [0, 190, 640, 190]}, ground=ground)
    assert event["speed"] == pytest.approx(speed, rel=0.01)


@pytest.mark.parametrize(
    ("ground", "message"),
    [
        (ROAD[:3], "has 3 points"),
        (ROAD.ravel()[:-1], "x,y,X,Y"),
        ([[0, 0, 0, 0], [50, 50, 1, 0], [99, 99, 1, 1], [0, 99, 0, 1]], "on one line"),
        (np.hstack([ROAD[:, :2], ROAD[[1, 0, 2, 3], 2:]]), "No flat ground fits"),
        (np.vstack([ROAD, [320, 200, 20, 5]]), "No flat ground fits"),
    ],
)
def test_ground_points_that_cannot_be_right_are_refused(ground, message):
    with pytest.raises(RunnerError, match=message):
        Counter(["car"], GATE, ground=ground)


def _nothing():
    return Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
