from types import SimpleNamespace

import onnxruntime
import pytest

from edgewise.runner import RunnerError
from edgewise.runner.sessions import PROVIDERS, open_session


def pretend(monkeypatch, installed, broken=()):
    """A stand-in for a Jetson's onnxruntime. Gives the provider lists that it was asked for."""
    requests = []

    def session(model, options, providers):
        requests.append(providers)
        print("EP Error")
        if providers[0][0] in [PROVIDERS[name] for name in broken]:
            raise RuntimeError("libnvinfer.so.8: cannot open")
        return SimpleNamespace(get_providers=lambda: [name for name, _ in providers])

    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [PROVIDERS[n] for n in installed]
    )
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    return requests


def test_tensorrt_comes_first_with_an_engine_cache(monkeypatch, tmp_path):
    requests = pretend(monkeypatch, PROVIDERS)
    assert open_session(b"", ["tensorrt", "cuda", "cpu"], tmp_path / "engines")[1] == "tensorrt"
    options = {
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(tmp_path / "engines"),
    }
    assert requests == [
        [(PROVIDERS["tensorrt"], options), (PROVIDERS["cuda"], {}), (PROVIDERS["cpu"], {})]
    ]


@pytest.mark.parametrize(("broken", "got"), [(["tensorrt"], "cuda"), (["tensorrt", "cuda"], "cpu")])
def test_it_falls_back_and_keeps_stdout_clean(broken, got, monkeypatch, tmp_path, capsys):
    pretend(monkeypatch, PROVIDERS, broken)
    assert open_session(b"", ["tensorrt", "cuda", "cpu"], tmp_path)[1] == got
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "tensorrt did not start: libnvinfer" in printed.err


def test_a_provider_that_is_not_installed_is_named(monkeypatch, tmp_path):
    pretend(monkeypatch, ["cpu"])
    with pytest.raises(RunnerError, match="none of the providers tensorrt"):
        open_session(b"", ["tensorrt"], tmp_path)
