"""A bundle's watch.py, and the flags that it shares with predict.py."""

import json
import re

import pytest

from tests.builders import python
from tests.unit.runner.scenes import write_clip


@pytest.fixture
def watch(nano_bundle, tmp_path):
    write_clip(tmp_path / "clip.mp4", 6)
    return lambda *flags: python(nano_bundle / "watch.py", "--provider=cpu", *flags, cwd=tmp_path)


def test_it_prints_the_chosen_detections_and_where_the_time_went(watch):
    done = watch("clip.mp4", "--stride=2", "--threshold=1", "--threshold=tile=0", "--threads=1")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert {row["category"] for row in rows} == {"tile"}
    assert {row["frame"] % 2 for row in rows} == {0}
    assert re.search(r"3 frames .* frames/s \| ms: read .*prepare .*forward .*postp", done.stderr)


def test_each_source_has_its_own_files_and_earlier_ones_are_kept(watch, tmp_path):
    (tmp_path / "counts.json").write_text("yesterday")
    flags = ["--line=門=80,0,80,120", "--mot=out/mot.txt", "--video=out/drawn.mp4"]
    assert watch("clip.mp4", "clip.mp4", *flags).returncode == 0
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert names == ["drawn-0.mp4", "drawn-1.mp4", "mot-0.txt", "mot-1.txt"]
    assert (tmp_path / "counts.1.json").read_text() == "yesterday"
    assert list(json.loads((tmp_path / "counts.json").read_text())["sources"][1]["lines"]) == ["門"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("absent.mp4", "absent.mp4 is not a file"),
        ("--only=dog", "no class 'dog'. Options: tile, wedge"),
        ("--threshold=tile=2", "not a threshold"),
        ("--line=a=1,2,3", "The line a"),
        ("--video=clip.mp4", "is a source"),
        ("--counts=clip.mp4/counts.json", "Cannot write clip.mp4"),
        ("--counts=.", "--counts . is a folder"),
        ("--stride=0", "whole number"),
    ],
)
def test_a_bad_flag_is_explained_without_a_traceback(flag, message, watch):
    done = watch("clip.mp4", flag)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_an_output_cannot_be_the_file_that_a_site_reads(watch, tmp_path):
    (tmp_path / "site.yaml").write_text("{name: a, state: b, cameras: {c: {source: clip.mp4}}}")
    before = (tmp_path / "clip.mp4").read_bytes()
    done = watch("--site=site.yaml", "--predictions=clip.mp4", "--threads=1")
    assert (done.returncode, "is a source" in done.stderr) == (2, True)
    assert (tmp_path / "clip.mp4").read_bytes() == before


def test_the_loop_in_the_readme_runs(nano_bundle, tmp_path):
    loop = re.findall(r"```python\n(.*?)```", (nano_bundle / "README.md").read_text(), re.DOTALL)[1]
    loop = loop.replace("path/to/this/folder", str(nano_bundle))
    loop = loop.replace("csi://0", str(write_clip(tmp_path / "clip.mp4", 3)))
    done = python("-B", "-c", loop, cwd=nano_bundle)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["0.0", "0.04", "0.08"]
    assert len(loop.splitlines()) == 10


def test_collecting_saves_frames_and_changes_no_detection(watch, tmp_path):
    plain = watch("clip.mp4", "--threshold=0")
    score = json.loads(plain.stdout.splitlines()[0])["score"]
    flags = ["clip.mp4", f"--threshold={score}"]
    assert watch(*flags, "--collect=unsure").stdout == watch(*flags).stdout
    assert len(list((tmp_path / "unsure").glob("*.jpg"))) == 1
