"""The native TensorRT runtime, which needs only the `tensorrt` module that every JetPack ships.

TensorRT 8.2 addresses an engine's tensors by index. TensorRT 8.5 also addresses them by name, and
TensorRT 10 has only names.
"""

import hashlib
import sys
from pathlib import Path
from typing import Any, ClassVar, Dict, List, Sequence, Tuple

from ..manifest import MODEL_FILE
from ..suggestions import first_line
from . import NATIVE_PROVIDER, Array, ModelSource, Runtime, Session, StartError, import_library
from .cuda import CudaStream
from .engine_builder import build_engine, failure, logger_for
from .engine_cache import start_with_cache

# By the name of a tensorrt.DataType. trt.nptype would fail with numpy 1.24 on TensorRT 8.5.
_DTYPES = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "INT32": "i4", "INT64": "i8", "BOOL": "?"}


class TensorRtRuntime(Runtime):
    """Builds a TensorRT engine from a bundle's ONNX graph, and runs it without onnxruntime."""

    name = "tensorrt"
    providers: ClassVar[Dict[str, str]] = {NATIVE_PROVIDER: "TensorRT"}
    gpu_providers = (NATIVE_PROVIDER,)
    runs_bundled_code = True  # the engine in a bundle's cache is machine code

    @classmethod
    def requirements(cls, providers: Sequence[str]) -> List[str]:
        return []  # PyPI's tensorrt is not built for a Jetson

    @classmethod
    def open(cls, source: ModelSource, providers: Sequence[str]) -> Tuple[Session, str]:
        graph = source.read(MODEL_FILE)
        try:
            trt = import_library("tensorrt")
            stream = CudaStream()

            def start(folder: Path) -> Session:
                return _start(trt, stream, _engine_in(folder, trt, graph, source), graph, source)

            versions = [trt.__version__, stream.versions(), source.input_shapes]
            return start_with_cache(source, graph, cls.name, versions, start), NATIVE_PROVIDER
        except Exception as error:  # TensorRT's errors share no narrower base class
            raise StartError(first_line(error)) from None


def _engine_in(folder: Path, trt: Any, graph: bytes, source: ModelSource) -> bytes:
    """Return the serialised engine in a folder of the cache. If there is none, build it there.

    The file is named after its hash, because TensorRT may crash on an engine that is damaged.
    """
    for path in folder.glob("*.engine"):
        engine = path.read_bytes()
        if hashlib.sha256(engine).hexdigest() != path.stem:
            raise StartError("its file is damaged")
        return engine
    engine = build_engine(trt, graph, source.precision, source.input_shapes)
    try:
        (folder / f"{hashlib.sha256(engine).hexdigest()}.engine").write_bytes(engine)
    except OSError as error:
        print(f"Cannot save the engine in {folder}: {error.strerror}.", file=sys.stderr)
    return engine


def _start(
    trt: Any, stream: CudaStream, engine: bytes, graph: bytes, source: ModelSource
) -> Session:
    """Load a serialised engine, and run it once, as an engine may fail only at its first run."""
    import numpy as np

    from ..onnx_file import OnnxFile

    # TensorRT may reorder the outputs, and before 10 it narrows int64, so the graph decides both.
    ports = OnnxFile(graph)
    (images,) = ports.inputs
    context = _Context(trt, stream, engine, images.name, [port.name for port in ports.outputs])

    def forward(image: Array) -> List[Array]:
        shapes = context.enqueue(image)
        outputs = [np.empty(shapes[name], dtype) for name, dtype in context.dtypes.items()]
        for port, output in zip(ports.outputs, outputs):
            stream.download(port.name, output)
        stream.wait()
        return [
            output.astype(port.dtype, copy=False) for port, output in zip(ports.outputs, outputs)
        ]

    forward(np.zeros(source.usual_shape(images.shape), np.float32))
    listed = {"inputs": [images[:2]], "outputs": [port[:2] for port in ports.outputs]}
    return Session(listed, forward)


class _Context:
    """An engine's execution context, which keeps its tensors in the buffers of a stream.

    Attributes:
        dtypes: The numpy type that the engine gives each output, in the order of `outputs`.
    """

    def __init__(
        self, trt: Any, stream: CudaStream, engine: bytes, images: str, outputs: Sequence[str]
    ) -> None:
        self._trt, self._stream, self._images = trt, stream, images
        logger_for(trt).errors.clear()
        self._runtime = trt.Runtime(logger_for(trt))  # it has to outlive the engine
        self._engine = self._runtime.deserialize_cuda_engine(engine)
        if self._engine is None:
            raise failure(trt, "TensorRT cannot read the engine")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise failure(trt, "TensorRT cannot start the engine")
        self._has_names = hasattr(self._engine, "num_io_tensors")
        dtype_of = (
            self._engine.get_tensor_dtype if self._has_names else self._engine.get_binding_dtype
        )
        self.dtypes = {name: _DTYPES[dtype_of(name).name] for name in outputs}

    def enqueue(self, image: Array) -> Dict[str, Tuple[int, ...]]:
        """Queue the forward pass on the stream, and return the shape of each output."""
        address = self._stream.upload(self._images, image)
        enqueue = self._enqueue_by_name if self._has_names else self._enqueue_by_index
        return enqueue(address, image.shape)

    def _enqueue_by_index(self, address: int, shape: Sequence[int]) -> Dict[str, Tuple[int, ...]]:
        index_of = self._engine.get_binding_index
        if tuple(self._context.get_binding_shape(index_of(self._images))) != shape:
            self._check(self._context.set_binding_shape(index_of(self._images), shape))
        addresses = {index_of(self._images): address}
        shapes = {}
        for name in self.dtypes:
            shapes[name] = tuple(self._context.get_binding_shape(index_of(name)))
            addresses[index_of(name)] = self._reserve(name, shapes[name])
        bindings = [addresses[index] for index in range(self._engine.num_bindings)]
        self._check(self._context.execute_async_v2(bindings, self._stream.handle))
        return shapes

    def _enqueue_by_name(self, address: int, shape: Sequence[int]) -> Dict[str, Tuple[int, ...]]:
        context = self._context
        if tuple(context.get_tensor_shape(self._images)) != shape:
            self._check(context.set_input_shape(self._images, shape))
        self._check(context.set_tensor_address(self._images, address))
        shapes = {}
        for name in self.dtypes:
            shapes[name] = tuple(context.get_tensor_shape(name))
            self._check(context.set_tensor_address(name, self._reserve(name, shapes[name])))
        self._check(context.execute_async_v3(self._stream.handle))
        return shapes

    def _reserve(self, name: str, shape: Sequence[int]) -> int:
        import numpy as np

        if -1 in shape:  # as in an R-CNN, which fits no built-in Jetson target
            raise StartError(f"the shape of the output {name} depends on the pixels")
        size = int(np.prod(shape)) * np.dtype(self.dtypes[name]).itemsize
        return self._stream.reserve(name, size)

    def _check(self, has_succeeded: bool) -> None:
        if not has_succeeded:
            raise failure(self._trt, "TensorRT cannot run the engine")
