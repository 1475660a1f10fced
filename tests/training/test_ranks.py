import json
import multiprocessing
import os
import socket

import pytest

from tests.builders import (
    REPOSITORY,
    TINY,
    TINY_DEMO,
    encode,
    gradient,
    python,
    start,
    write_dataset,
)

MAIN, TORCHRUN = REPOSITORY / "main.py", ("-m", "torch.distributed.run")


@pytest.fixture(autouse=True)
def spies_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "tests/training")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def torchrun(port, nodes=1, rank=0, processes=1):
    return (
        *TORCHRUN,
        f"--nnodes={nodes}",
        f"--node-rank={rank}",
        f"--nproc-per-node={processes}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    )


def test_two_ranks_score_21_images_as_one_does(trained, run, tmp_path):
    settings = ["task=eval", f"checkpoint={trained}", "dataset.val_images=21", "report=false"]
    alone = run(*settings, "output_dir=alone")
    done = python(*torchrun(free_port(), processes=2), MAIN, *settings, cwd=tmp_path)
    assert done.stdout.count("Done.") == 1, done.stderr

    port, nodes = free_port(), [tmp_path / name for name in ("node0", "node1")]
    for node in nodes:
        node.mkdir()
    for process in [
        start(*torchrun(port, 2, rank), MAIN, *settings, cwd=node)
        for rank, node in enumerate(nodes)
    ]:
        output = process.communicate(timeout=200)[0]
        assert process.returncode == 0, output
    assert not list(nodes[1].iterdir())
    for place in (tmp_path, nodes[0]):
        (folder,) = place.glob("outputs/*")
        assert (
            json.loads((folder / "result.json").read_text())["metrics"] == alone.result["metrics"]
        )
        rows = json.loads((folder / "predictions.json").read_text())
        assert [row["image_id"] for row in rows] == [
            row["image_id"] for row in json.loads(alone.artifact("predictions").read_text())
        ]


def test_processes_under_a_sweep_end_with_the_same_weights(run, tmp_path):
    spy = ["hooks.spy._target_=spies.WeightsSpy", f"hooks.spy.folder={tmp_path}"]
    sweep = run(
        "-m", *TINY_DEMO, "train.max_steps=5", "train.accumulate=2", "train.processes=1,2", *spy
    )
    assert (sweep.code, sweep.out.count("in each of 2 processes")) == (0, 1), sweep.err
    assert (tmp_path / "rank-0").read_text() == (tmp_path / "rank-1").read_text()
    assert [
        json.loads((sweep.folder / f"{at}/result.json").read_text())["details"]["epochs"]
        for at in (0, 1)
    ] == [5, 10]
    assert not multiprocessing.active_children()


def test_when_a_rank_dies_all_stop(run):
    dies = ["hooks.dies._target_=spies.Dies", f"hooks.dies.spared={os.getpid()}"]
    outcome = run(*TINY_DEMO, "train.max_steps=100000", "train.processes=2", *dies)
    assert (outcome.code, "Rank 1 was killed by signal 9" in outcome.err) == (1, True)
    assert not multiprocessing.active_children()


def test_another_ranks_bad_image_is_named(run, tmp_path):
    (write_dataset(tmp_path / "data") / "val/b.jpg").write_bytes(
        encode(gradient(60, 90), "PNG")[:200]
    )
    run(*TINY, "dataset.root=data", "batch_size=1", "train.processes=2").refused(
        "Rank 1", "b.jpg (image 5)"
    )
