"""Exporting for OpenVINO, a runtime for x86 CPUs that reads ONNX files without conversion."""

from dataclasses import replace
from importlib.util import find_spec

from edgewise.compilation.exporters import Build, Exporter
from edgewise.compilation.target import Target
from edgewise.errors import InputError, missing_extra


class OpenVinoExporter(Exporter):
    """The exporter for OpenVINO, which `task.runtime=auto` tries wherever it can be timed."""

    name = "openvino"
    title = "OpenVINO"

    def check(self, target: Target) -> None:
        if not target.is_x86:
            raise InputError(
                f"OpenVINO is for x86 CPUs, and {target.name} has none. Set task.runtime=auto."
            )
        if not find_spec("openvino"):
            raise missing_extra("task.runtime=openvino", "openvino")

    def is_worth_trying(self, target: Target) -> bool:
        return target.is_like_build_host and target.is_x86 and find_spec("openvino") is not None

    def export(self, build: Build, target: Target) -> Build:
        return replace(build, providers=["openvino", *build.providers])
