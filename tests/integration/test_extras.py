from edgewise import errors
from tests.builders import REPOSITORY, TINY_DEMO, python

_EXTRAS = [
    "nvidia.dali",
    "transformers",
    "scipy",
    "mlflow",
    "ncnn",
    "pnnx",
    "pillow_heif",
    "openvino",
    "sagemaker",
    "starlette",
    "uvicorn",
    "tensorboard",
    "pycocotools",
]
WITHOUT_THEM = f"""
import sys
sys.modules.update(dict.fromkeys({_EXTRAS}))
sys.path.insert(0, {str(REPOSITORY / "app")!r})
from edgewise.cli import main
for command in sys.argv[1:]:
    print("status", main(command.split()), file=sys.stderr)
"""


def test_a_base_install_does_the_main_tasks_and_names_each_missing_extra(tmp_path):
    tiny = " ".join(TINY_DEMO)
    working = [
        f"{tiny} output_dir=a",
        "task=eval checkpoint=a",
        "task=compile checkpoint=a task.verify=false output_dir=b",
        "task=infer checkpoint=b",
    ]
    lacking = {
        "dali": f"{tiny} loader=dali",
        "hub": "model=hub dataset.train_images=6 dataset.val_images=2",
        "mlflow": f"{tiny} hook=mlflow",
        "ncnn": "task=compile checkpoint=a target=rasp5",
        "tensorboard": f"{tiny} hook=tensorboard",
        "serve": "task=serve checkpoint=b",
        "sagemaker": "task=deploy checkpoint=b task.instance_type=ml.c5.xlarge task.dry_run=true "
        "task.allow_unverified=true",
    }
    lines = python(
        "-c", WITHOUT_THEM, *working, *lacking.values(), cwd=tmp_path
    ).stderr.splitlines()
    lines = [line for line in lines if not line.startswith("Warning: The accuracy of")]
    assert lines[: len(working)] == ["status 0"] * len(working)
    assert lines[len(working) + 1 :: 2] == ["status 2"] * len(lacking)
    for line, extra in zip(lines[len(working) :: 2], lacking, strict=True):
        assert line.endswith(f"pip install '.[{extra}]'")


def test_a_copy_outside_a_checkout_names_its_extras_by_the_package(monkeypatch, tmp_path):
    monkeypatch.setattr(errors, "__file__", str(tmp_path / "site-packages/edgewise/errors.py"))
    assert str(errors.missing_extra("Serving", "serve")).endswith("pip install 'edgewise[serve]'")
