import ast

import pytest

from tests.builders import REPOSITORY

PACKAGE = REPOSITORY / "app" / "edgewise"
ROWS = [
    {
        "__init__",
        "errors",
        "atomic",
        "caches",
        "machine",
        "pipelining",
        "schema",
        "results",
        "runner",
    },
    {"storage", "structures", "masks", "distributed", "plugins"},
    {"aws", "data"},
    {"loaders"},
    {"models"},
    {"evaluation"},
    {"training"},
    {"compilation"},
    {"inference"},
    {"reporting"},
    {"tasks", "api"},
    {"cli", "__main__"},
]
ROW_OF = {name: number for number, row in enumerate(ROWS) for name in row}
SOURCES = sorted(PACKAGE.rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_each_row_imports_only_from_its_own_and_those_above():
    upward = [
        f"{path} imports {name}"
        for path in SOURCES
        for name in imports(path)
        if name.startswith("edgewise.") and ROW_OF.get(name.split(".")[1], 0) > ROW_OF[part(path)]
    ]
    assert not upward


@pytest.mark.parametrize(
    ("libraries", "allowed"),
    [
        ({"hydra", "omegaconf"}, {"schema", "tasks", "cli"}),
        (
            {"torch", "timm"},
            {"distributed", "loaders", "models", "training", "compilation", "inference", "tasks"},
        ),
    ],
)
def test_heavy_libraries_stay_where_they_belong(libraries, allowed):
    users = {
        part(path) for path in SOURCES for name in imports(path) if name.split(".")[0] in libraries
    }
    assert users <= allowed


@pytest.mark.parametrize(
    "path", sorted((PACKAGE / "runner").glob("*.py")), ids=lambda path: path.name
)
def test_the_runner_suits_a_nano(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 6))
    in_python_36 = {
        "argparse", "contextlib", "hashlib", "json", "os", "pathlib", "platform", "struct", "sys",
        "math", "re", "tempfile", "threading", "time", "typing",
    }  # fmt: skip
    optional = {
        "serve": {"asyncio", "concurrent", "signal", "socket", "starlette", "uvicorn"},
        "openvino_session": {"openvino"},
    }
    allowed = {*in_python_36, "cv2", "numpy", "onnxruntime", *optional.get(path.stem, ())}
    assert {name.split(".")[0] for name in imports(path)} <= allowed
    subscripted = {
        getattr(node.value, "id", "") for node in ast.walk(tree) if isinstance(node, ast.Subscript)
    }
    assert not subscripted & {"list", "dict", "tuple", "set"}
