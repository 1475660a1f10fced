"""A run moves only what an earlier run wrote, and never reads Edgewise's outputs as the user's."""

import json
import shutil

import cv2
import numpy as np
import pytest

from edgewise.errors import InputError
from tests.builders import (
    REPOSITORY,
    TINY_DEMO,
    as_results,
    clean_document,
    write_dataset,
    write_images,
    write_json,
)

GOLDEN = REPOSITORY / "tests/golden/v1"
BUNDLE = f"checkpoint={GOLDEN}/compiled"
INFER = ("task=infer", BUNDLE)
SCORE = ("task=eval", "dataset.val.annotations=gt.json", "task.predictions=good.json")
CHECK = ("task=check", "task.model=false", "report=false")
TRAIN = (*TINY_DEMO, "report=false")


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    write_json(tmp_path / "gt.json", clean_document())
    write_json(tmp_path / "good.json", as_results(clean_document()))
    write_images(tmp_path / "photos", clean_document())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def visible(folder):
    return {path.name for path in folder.glob("[!.]*")}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ((*INFER, "task.source=photos"), "images/a.jpg"),
        ((*INFER, "task.source=[proj/images/a.jpg,photos]"), "images/a.jpg"),
        ((*INFER, "task.source=demo", "task.mot=true"), "tracks/clip.txt"),
        ((*INFER, "task.source=demo"), "report.html"),
        (("task=compile", *TINY_DEMO), "train/a.jpg"),
        (("task=compile", f"checkpoint={GOLDEN}/trained"), "bundle/notes.txt"),
        (("task=label", BUNDLE, "task.source=photos"), "dataset/a.jpg"),
        (("task=pack", *TINY_DEMO), "shards/index.json"),
        (TRAIN, "checkpoints/best.safetensors"),
        (TRAIN, "metrics.jsonl"),
        (SCORE, "config.yaml"),
        (SCORE, "run.log"),
        (SCORE, "result.json"),
        (SCORE, "report.html"),
        (("-m", "seed=0,1", *SCORE), "1/digit.jpg"),
        (("-m", "seed=0,1", *SCORE), "comparison.csv"),
    ],
)
def test_a_run_that_needs_a_name_of_the_users_changes_nothing(arguments, path, run, tmp_path):
    put(tmp_path / "proj" / path)
    before = contents(tmp_path / "proj")
    run(*arguments, "output_dir=proj").refused(f"proj/{path.partition('/')[0]}", "output_dir")
    assert contents(tmp_path / "proj") == before


def test_the_users_files_stay_however_they_are_named(run, tmp_path):
    run(*SCORE, "output_dir=out")
    theirs = [
        put(tmp_path / "out" / name) for name in ("summary.md", "tensorboard/a", "check.json")
    ]
    assert run(*TRAIN, "output_dir=out").code == 0
    assert [path.read_text() for path in theirs] == ["mine"] * 3


@pytest.mark.parametrize("name", ["mine.jpg", "a.jpg"])
def test_a_file_that_the_user_put_among_a_runs_pictures_stays(name, run, tmp_path):
    infer = [*INFER, "task.source=photos", "output_dir=out"]
    run(*infer)
    theirs = put(tmp_path / "out/images" / name)
    run(*infer).refused(f"images/{name}")
    assert run(*SCORE, "output_dir=out").code == 0
    assert list(theirs.parent.iterdir()) == [theirs]
    assert list(tmp_path.glob("out/replaced/*/images/b.jpg"))


def test_outputs_that_a_run_reads_from_a_list_stay(run, tmp_path):
    run(*INFER, "task.source=photos", "output_dir=out")
    again = [*INFER, "task.source=[out/images/a.jpg,out/images/b.jpg]", "output_dir=out"]
    run(*again).refused("task.source reads from out/images")
    assert run(*again, "task.draw=false").result["details"]["images"] == 2


def test_every_earlier_output_moves(run, tmp_path):
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 64))
    for _ in range(2):
        video.write(np.zeros((64, 64, 3), np.uint8))
    video.release()
    first = visible(run(*INFER, "task.source=clip.avi", "task.mot=true", "output_dir=out").folder)
    assert {"counts.json", "events.jsonl", "tracks"} < first
    folder = run(*SCORE, "report=false", "output_dir=out").folder
    now = {"config.yaml", "run.log", "result.json", "predictions.json", "replaced"}
    assert visible(folder) == now
    assert visible(next(folder.glob("replaced/*"))) == first


def test_a_smaller_sweep_moves_the_other_jobs_of_an_earlier_one(run):
    run("-m", "seed=0,1", *SCORE, "report=false", "output_dir=out")
    outcome = run("-m", *SCORE, "report=false", "output_dir=out")
    assert (outcome.code, "1" in visible(outcome.folder)) == (0, False)
    assert list(outcome.folder.glob("replaced/*/1/result.json"))


def test_a_killed_runs_files_are_told_from_the_users(run, tmp_path, monkeypatch):
    def copy_as_if_killed(*_):
        shutil.copytree(tmp_path / "out", tmp_path / "killed")

    with monkeypatch.context() as patch:
        patch.setattr("edgewise.tasks.infer._save_as_list", copy_as_if_killed)
        run(*INFER, "task.source=photos", "output_dir=out")
    theirs = put(tmp_path / "killed/images/mine.jpg")
    assert run(*SCORE, "output_dir=killed").code == 0
    assert list(theirs.parent.iterdir()) == [theirs]
    assert not (tmp_path / "killed/predictions.jsonl").exists()


@pytest.mark.parametrize("release", ["v1", "v2"])
@pytest.mark.parametrize("name", ["trained", "stopped", "compiled", "checked"])
def test_an_earlier_releases_folder_is_reused(release, name, run, tmp_path):
    folder = shutil.copytree(GOLDEN.parent / release / name, tmp_path / "old")
    earlier = visible(folder)
    theirs = put(folder / "summary.md")
    assert run(*SCORE, "report=false", "output_dir=old").code == 0
    assert visible(next(folder.glob("replaced/*"))) == earlier
    assert theirs.exists()


@pytest.mark.parametrize("resume", [[], ["train.resume=done"]])
def test_snapshots_never_go_to_a_finished_runs_folder(resume, run, tmp_path):
    before = contents(shutil.copytree(GOLDEN / "trained", tmp_path / "done"))
    run(*TRAIN, *resume, "train.checkpoint_to=done", "output_dir=new").refused("another run's")
    assert contents(tmp_path / "done") == before


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    if request.param == "disk":
        return tmp_path / "place"
    return f"{request.getfixturevalue('bucket').url}/place"


def test_snapshots_never_replace_another_runs_best_weights(place, run, request):
    weights = GOLDEN / "stopped"
    if isinstance(place, str):
        for name in ("arguments.json", "best.safetensors"):
            data = (weights / "checkpoints" / name).read_bytes()
            request.getfixturevalue("bucket").put(f"place/checkpoints/{name}", data)
    else:
        ignore = shutil.ignore_patterns("resume")
        shutil.copytree(weights / "checkpoints", place / "checkpoints", ignore=ignore)
    run(*TRAIN, f"train.checkpoint_to={place}").refused("another run's best weights")


def test_a_resumed_run_does_not_take_over_another_runs_snapshots(run, tmp_path):
    shutil.copytree(GOLDEN / "stopped/checkpoints", tmp_path / "place/checkpoints")
    mine = shutil.copytree(GOLDEN / "trained", tmp_path / "mine")
    write_json(mine / "checkpoints/arguments.json", {"format": 1, "arguments": list(TRAIN)})
    run("train.resume=mine", "train.checkpoint_to=place").refused("another run's checkpoints")


SECOND_COMMANDS = []


def runs_a_second_command(*_):
    """Stand in for training. The error's message is that of the command that ran meanwhile."""
    raise InputError(SECOND_COMMANDS.pop()() if SECOND_COMMANDS else "It started.")


@pytest.mark.parametrize("resumes", [False, True])
def test_two_live_runs_never_share_a_place(resumes, place, run):
    task = [f"task._target_={__name__}.runs_a_second_command", f"train.checkpoint_to={place}"]
    task += [f"train.resume={place}"] if resumes else []
    SECOND_COMMANDS.append(lambda: run(*task, "output_dir=second").err)
    assert "Another run is writing" in run(*task, "output_dir=first").result["message"]
    assert run(*task, "output_dir=third").result["message"] == "It started."


def test_the_jobs_of_a_sweep_never_share_a_place(run):
    run("-m", "seed=0,1", *TRAIN, "train.checkpoint_to=place").refused("2 jobs would share")


def test_drawn_copies_are_never_read_as_photos(run, tmp_path):
    put(tmp_path / "photos/run.log")
    for arguments in (
        [*INFER, "task.source=."],
        ["task=label", BUNDLE, "task.source=.", "report=false"],
        [*INFER, "task.source=.", "output_dir=."],
        [*INFER, "task.source=.", "output_dir=."],
        [*INFER, "task.source=**/*.jpg", "task.draw=false"],
    ):
        assert run(*arguments).result["details"]["images"] == 3
    assert run(*INFER, "task.source=images").result["details"]["images"] == 3


def test_the_drawn_copies_of_a_run_without_a_record_are_skipped_on_s3(run, tmp_path, bucket):
    folder = run(*INFER, "task.source=photos", "output_dir=photos/old").folder
    for hidden in folder.glob(".*"):
        hidden.unlink()
    source = bucket.upload(tmp_path / "photos")
    assert run(*INFER, f"task.source={source}").result["details"]["images"] == 3


def splits_of(outcome):
    return json.loads(outcome.artifact("check").read_text())["splits"]


def test_a_data_folder_with_a_log_of_its_own_is_read(run, tmp_path):
    root = write_dataset(tmp_path / "data")
    expected = splits_of(run(*CHECK, "dataset.root=data"))
    for name in ("run.log", "config.yaml", "result.json"):
        put(root / "val" / name, "{}")
    found = splits_of(run(*CHECK, "dataset.root=data"))
    assert found["val"]["classes"] == expected["val"]["classes"]


def test_a_run_inside_a_data_set_is_no_part_of_it(run, tmp_path):
    root = shutil.copytree(GOLDEN / "crops/train", tmp_path / "crops")
    run(*INFER, "task.source=photos", "output_dir=crops/drawn")
    classes = splits_of(run(*CHECK, "dataset=folder", f"dataset.root={root}"))["train"]["classes"]
    assert [each["name"] for each in classes] == ["tile", "wedge"]
