import ast
import re
import sys
import tomllib
from importlib.util import resolve_name
from itertools import chain

import pytest

from tests.builders import REPOSITORY

PACKAGE = REPOSITORY / "app" / "edgewise"
# Each row of modules and packages imports only from its own row and the rows above it.
ROWS = [
    {"runner"},
    {"__init__", "errors", "atomic", "caches", "machine", "pipelining", "signals"},
    {"migrations"},
    {"storage", "structures", "distributed"},
    {"config"},
    {"runs"},
    {"data"},
    {"loaders"},
    {"models"},
    {"inference"},
    {"evaluation"},
    {"reporting"},
    {"training"},
    {"compilation"},
    {"labelling"},
    {"aws"},
    {"tasks"},
    {"api", "cli", "plugin", "__main__"},
]
ROW_OF = {name: number for number, row in enumerate(ROWS) for name in row}
SOURCES = sorted(PACKAGE.rglob("*.py"))


def module_name(path):
    return ".".join(["edgewise", *path.relative_to(PACKAGE).with_suffix("").parts])


def imports_in(source, module):
    """Absolute, dotted names. `module` is the importer's, with __init__ for a package."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            base = resolve_name(relative, module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


def imports(path):
    return imports_in(path.read_text(), module_name(path))


def row(name):
    parts = name.split(".")[1:]
    if parts == ["__version__"]:
        return ROW_OF["__init__"]
    return ROW_OF[parts[0]]


def part(path):
    return module_name(path).split(".")[1]


def test_relative_imports_are_seen():
    source = "from ...training import train\nfrom . import ncnn_backend"
    assert list(imports_in(source, "edgewise.runner.runtimes.mine")) == [
        "edgewise.training.train",
        "edgewise.runner.runtimes.ncnn_backend",
    ]


def test_each_row_imports_only_from_its_own_and_those_above():
    upward = [
        f"{path} imports {name}"
        for path in SOURCES
        for name in imports(path)
        if name.startswith("edgewise.") and row(name) > row(module_name(path))
    ]
    assert not upward


def test_the_library_never_sees_a_run_context():
    users = {
        part(path)
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Name) and node.id == "RunContext"
    }
    assert users == {"tasks", "cli", "api"}


@pytest.mark.parametrize(
    ("libraries", "allowed"),
    [
        ({"hydra", "omegaconf"}, {"config", "runs", "cli"}),
        (
            {"torch", "timm"},
            {"distributed", "loaders", "models", "inference"}
            | {"training", "compilation", "aws", "tasks"},
        ),
    ],
)
def test_heavy_libraries_stay_where_they_belong(libraries, allowed):
    users = {
        part(path) for path in SOURCES for name in imports(path) if name.split(".")[0] in libraries
    }
    assert users <= allowed


@pytest.mark.parametrize(
    "path", sorted((PACKAGE / "runner").rglob("*.py")), ids=lambda path: path.name
)
def test_the_runner_suits_a_nano(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 6))
    in_python_36 = {
        "argparse", "contextlib", "hashlib", "json", "os", "pathlib", "platform", "struct", "sys",
        "math", "re", "tempfile", "threading", "time", "typing", "abc", "importlib", "itertools",
        "pkgutil", "functools", "types", "collections", "colorsys", "concurrent", "datetime",
        "html", "io", "http", "shutil", "signal", "socketserver", "subprocess", "ctypes", "base64",
        "array", "fractions", "mmap", "bisect", "csv", "difflib", "fcntl", "queue", "select",
        "socket", "sqlite3", "ssl", "urllib", "uuid", "zlib", "atexit", "shlex", "venv", "weakref",
        "site",
    }  # fmt: skip
    optional = {
        "scripts/serve.py": {"asyncio", "starlette", "uvicorn"},
        "postprocess/detections.py": {"supervision"},
        "imaging/__init__.py": {"PIL", "tifffile"},
        "imaging/headers.py": {"PIL", "pillow_heif"},
        "imaging/drawing.py": {"PIL"},
        "service/site_file.py": {"yaml"},
        "service/sinks/mqtt.py": {"paho"},
        "video/writer.py": {"av"},
    }
    own = optional.get(path.relative_to(PACKAGE / "runner").as_posix(), ())
    allowed = {*in_python_36, "cv2", "numpy", "onnxruntime", *own}
    outside = [name for name in imports(path) if not name.startswith("edgewise.runner.")]
    if path.parent.name == "runtimes":  # which imports its own library once it is asked to run
        at_the_top = ast.unparse([node for node in tree.body if "Import" in type(node).__name__])
        outside = [name for name in outside if name in imports_in(at_the_top, module_name(path))]
    assert {name.split(".")[0] for name in outside} <= allowed
    assert "from edgewise" not in path.read_text()  # in a bundle it has another name
    subscripted = {
        getattr(node.value, "id", "") for node in ast.walk(tree) if isinstance(node, ast.Subscript)
    }
    assert not subscripted & {"list", "dict", "tuple", "set"}


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    declared = {
        re.match(r"[\w-]+", line)[0].lower() for line in chain(project["dependencies"], *extras)
    }
    distribution = {
        "PIL": "pillow",
        "cv2": "opencv-python-headless",
        "hydra": "hydra-core",
        "mlflow": "mlflow-skinny",
        "paho": "paho-mqtt",
        "nvidia": "nvidia-dali-cuda130",
        "tensorrt_rtx": "tensorrt-rtx-cu12",
        "yaml": "pyyaml",
    }
    # supervision is the caller's own: Detections.to_supervision only converts for it.
    # ray and inference are only imported inside AWS's serving container, which has both.
    ours = {"edgewise", "edgewise_runner", "hydra_plugins", "supervision", "ray", "inference"}
    launcher = (REPOSITORY / "plugins/hydra_plugins").rglob("*.py")
    names = [name for path in SOURCES for name in imports(path)]
    names += [name for path in launcher for name in imports_in(path.read_text(), "hydra_plugins")]
    packages = {name.split(".")[0] for name in names} - ours - sys.stdlib_module_names
    assert {distribution.get(each, each.replace("_", "-")) for each in packages} - declared == set()
