"""Each guide's own commands and Python, with one small model and loopback stand-ins for AWS."""

import csv
import json
import os
import shutil
import signal
import socket
from contextlib import closing
from pathlib import Path

import pytest
import urllib3
import yaml

from edgewise.data.demo import open_demo
from edgewise.data.demo_clip import demo_clip
from tests.builders import REPOSITORY, free_port, start, wait_for
from tests.destinations import webhook
from tests.exports import export
from tests.guides import Guide
from tests.integration.aws.hosted import Hosting
from tests.integration.runner.service.running import Camera
from tests.integration.training.test_resuming import signal_at
from tests.programs import find_program
from tests.serving import served
from tests.unit.runner.scenes import write_clip

PAGES = ["count-people", "train", "improve", "jetson", "site", "sagemaker", "ci", "ultralytics"]
SHAPES = {"arrow", "heart", "house"}
NO_REPORT = "report=false"
BRIEF = ("experiment=smoke", "train.max_steps=4", NO_REPORT)
QUICK_BUILD = ("task.precision=fp32", NO_REPORT)


@pytest.fixture
def follow(run):
    """Open a page. The test fails unless it takes all of that page's steps."""
    guides = []

    def open_page(page, replacements=None):
        guides.append(Guide(f"{page}.md", run, replacements or {}))
        return guides[-1]

    yield open_page
    assert [step for guide in guides for step in guide.untaken] == []


@pytest.fixture
def cells(tmp_path):
    """The guides' data/cells and photos. The validation images are those of `trained`."""
    shutil.copytree(open_demo(0, 24, 16).root, tmp_path / "data/cells")
    shutil.copytree(Path(open_demo(5, 6, 1).root, "train"), tmp_path / "photos")
    (tmp_path / "photos/annotations.json").unlink()
    (tmp_path / "photos/0001.jpg").rename(tmp_path / "photos/sample.jpg")


@pytest.fixture
def first(trained, cells, tmp_path):
    """The guides' runs/first."""
    return shutil.copytree(trained, tmp_path / "runs/first")


def example_event(guide):
    return json.loads(guide.blocks("json")[0])


def test_every_guide_has_a_test():
    assert sorted(page.stem for page in (REPOSITORY / "docs/guides").glob("*.md")) == sorted(PAGES)


def test_quick_start(follow, trained):
    guide = follow("quickstart")
    guide.edgewise("task=compile", f"checkpoint={trained}", *QUICK_BUILD)
    counted = guide.edgewise("task=infer", "task.stride=5", "task.draw=false")
    assert "middle right" in counted.out
    assert counted.artifact("report").is_file()


def test_count_people(follow, trained):
    port = free_port()
    scene = {"only=person": "only=heart", "0.8,0.5,0.8,1": "0.5,0,0.5,1"}
    guide = follow("guides/count-people", {"zoo://yolox_nano": trained, **scene})
    shutil.copy(demo_clip(), "hall.mp4")

    with start(
        REPOSITORY / "main.py", *guide.arguments("task.edit"), f"task.view={port}"
    ) as editor:
        try:
            assert any("The editor is at" in line for line in editor.stdout)
            assert urllib3.request("GET", f"http://127.0.0.1:{port}").status == 200
        finally:
            editor.kill()

    counted = guide.edgewise("runs/hall", "task.stride=5").folder
    assert {"report.html", "images", "counts.json"} <= set(os.listdir(counted))
    events = [json.loads(line) for line in (counted / "events.jsonl").read_text().splitlines()]
    crossing = next(event for event in events if event["event"] == "crossed")
    assert crossing.keys() == example_event(guide).keys()
    # The page expects six people to go right, so the hearts of the demo clip fail its check.
    checked = guide.edgewise("expected", "task.stride=5", "task.draw=false", NO_REPORT, code=3)
    assert "of 6" in checked.result["message"]
    built = guide.edgewise("task=compile", *QUICK_BUILD)
    assert built.result["details"]["gated_on"] == "agreement"


def test_train(follow, cells, trained, monkeypatch):
    guide = follow("guides/train")
    assert "fits target=jetson_xavier" in guide.edgewise("task=check", "experiment=smoke").out
    signal_at(monkeypatch, 2, signal.SIGINT)
    warm_start = (f"checkpoint={trained}", "train.max_steps=4", "train.lr=1e-5")
    assert "train.resume=runs/first" in guide.edgewise("task=train", *warm_start, code=1).err
    guide.edgewise("train.resume")
    assert Path("runs/first/report.html").is_file()
    assert (guide.edgewise("task=infer").folder / "images/sample.jpg").is_file()
    assert guide.python()["detection"].name in SHAPES


def test_improve(follow, first):
    guide = follow("guides/improve", {"image_size=320,640": "image_size=64,96"})
    guide.edgewise("runs/longer", *BRIEF)
    assert (guide.edgewise("runs/sizes", *BRIEF).folder / "comparison.csv").is_file()
    guide.edgewise("runs/repeated", *BRIEF)
    guide.edgewise("output_dir=runs/brief", *BRIEF)
    audit = guide.edgewise("runs/audit", NO_REPORT)
    assert audit.result["details"]["images"] == 24
    proposed = guide.edgewise("task=label", "task.pick=5", "dataset.root=data/cells", NO_REPORT)
    shutil.make_archive("corrected", "zip", proposed.artifact("dataset"))
    guide.edgewise("corrected.zip", "train.max_steps=2", "train.lr=1e-6", NO_REPORT)
    compared = guide.edgewise("runs/compared", NO_REPORT)
    assert compared.result["metrics"]["accuracy_drop"] == pytest.approx(0, abs=0.01)


def test_jetson(follow, first):
    guide = follow("guides/jetson")
    shutil.copytree(guide.edgewise("task=compile", *QUICK_BUILD).artifact("bundle"), "bundle")
    write_clip(Path("clip.mp4"), 5)
    assert "NOT VERIFIED ON THE DEVICE" in guide.script("verify.py", code=3)  # this is no Jetson
    guide.script("verify.py --provider cpu")
    assert json.loads(guide.script("predict.py"))[0]["category"] in SHAPES
    guide.script("watch.py")
    assert "middle" in json.loads(Path("counts.json").read_text())["sources"][0]["lines"]
    assert "0.6" in guide.script("thresholds.py")


def test_site(follow, nano_bundle):
    with (
        closing(Camera()) as camera,
        webhook() as hook,
        socket.create_server(("127.0.0.1", 0)) as silent_broker,
    ):
        scene = {"[person]": "[tile]", "0.8, 0.5, 0.8, 1": "0.5, 0, 0.5, 1"}
        addresses = {"8080": free_port(), "https://example.com/hook": hook.url}
        addresses["127.0.0.1:1883"] = f"127.0.0.1:{silent_broker.getsockname()[1]}"
        guide = follow("guides/site", scene | addresses)
        Path("site.yaml").write_text("".join(guide.blocks("yaml")) + "threads: 1\n")
        shutil.copytree(nano_bundle, "bundle")
        shutil.copytree(nano_bundle, "new-bundle")

        environment = os.environ | {"HALL_CAMERA": camera.url}
        with start(*guide.arguments("watch.py"), env=environment) as site:
            try:
                assert any("The status page is at" in line for line in site.stdout)
                health = f"http://127.0.0.1:{addresses['8080']}/healthz"
                wait_for(lambda: urllib3.request("GET", health).status == 200)
                camera.send_tile()
                (crossing,) = wait_for(lambda: [each for each in hook.events if "line" in each])
                assert crossing.keys() == example_event(guide).keys()
                assert "ok" in guide.curl(find_program("curl"))
                guide.script("new-bundle")
                guide.script("--rollback")
            finally:
                site.terminate()
    rows = csv.DictReader(guide.script("counts.py").splitlines())
    assert sum(int(row["count"] or 0) for row in rows) == 1


def test_sagemaker(follow, first, bucket, tmp_path, monkeypatch):
    port = free_port()
    guide = follow("guides/sagemaker", {"8080": port, "my-bucket": bucket.name})
    built = guide.edgewise("task=compile", "task.runtime=onnxruntime", *QUICK_BUILD)
    score = built.result["metrics"]["bbox_mAP"]
    with served(REPOSITORY / "main.py", *guide.arguments("task=serve")):
        answer = json.loads(guide.curl(find_program("curl")))
        assert guide.edgewise("runs/local", NO_REPORT).result["metrics"]["bbox_mAP"] == score
    assert answer[0]["category"] in SHAPES

    hosting = Hosting(tmp_path / "containers")
    with hosting.answering(monkeypatch):
        assert "CreateEndpoint" in guide.edgewise("dry_run").out
        assert not hosting.calls
        guide.edgewise("aws.role")
        assert len(guide.python()["detections"]) == len(answer)
        live = guide.edgewise("runs/live", NO_REPORT)
        assert live.result["metrics"]["bbox_mAP"] == pytest.approx(score, abs=1e-3)
        guide.edgewise("task.delete")
    assert not hosting.endpoints


def test_ci(follow, first, bucket):
    guide = follow("guides/ci", {"my-bucket": bucket.name})
    guide.edgewise("output_dir=runs/candidate", *BRIEF)
    guide.edgewise("runs/gate", NO_REPORT, code=3)
    assert guide.python()["result"]["status"] == "gate_failed"

    bucket.upload(Path("data/cells"), "cells")
    bucket.upload(first, "baseline")
    guide.edgewise("ci/check", "task.model=false", NO_REPORT)
    as_good = (f"checkpoint={first}", "train.max_steps=2", "train.lr=1e-6", NO_REPORT)
    guide.edgewise("output_dir=ci/candidate", *as_good)
    guide.edgewise("ci/gate", NO_REPORT)
    (step,) = yaml.safe_load(guide.blocks("yaml")[0])
    assert Path(step["run"].split()[1]).is_file()
    assert guide.edgewise("runs/baseline", NO_REPORT).artifact("predictions").is_file()


def test_ultralytics(follow, first):
    guide = follow("guides/ultralytics")
    assert guide.edgewise("imgsz", code=2).err == guide.blocks("text")[0]
    export(Path("best.onnx"), names={0: "arrow", 1: "heart"})  # it only finds coloured squares
    write_clip(Path("clip.mp4"), 5)
    assert "bbox_mAP" in guide.edgewise("task=eval", NO_REPORT).result["metrics"]
    assert guide.edgewise("task.baseline", NO_REPORT).result["metrics"]["accuracy_drop"] < 0
    built = guide.edgewise("task=compile", "task.verify=false", *QUICK_BUILD)
    assert built.artifact("bundle").is_dir()
    assert (guide.edgewise("task=infer", NO_REPORT).folder / "counts.json").is_file()
