"""A bundle, opened and ready to predict."""

from pathlib import Path
from typing import Optional, Sequence, Union

from . import RunnerError
from .detections import DECODERS, Detections
from .images import prepare
from .manifest import MANIFEST_FILE, MODEL_FILE, check_files, read_manifest
from .sessions import open_session


class Bundle:
    def __init__(self, folder: Union[str, Path], providers: Optional[Sequence[str]] = None) -> None:
        """`providers` are tried in order, and default to those of the bundle's target."""
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        model_hash = self.manifest["files"][MODEL_FILE]
        check_files(self.folder, {MODEL_FILE: model_hash})
        # From bytes, so that the graph cannot name other files to read.
        self._session, self.provider = open_session(
            (self.folder / MODEL_FILE).read_bytes(),
            providers or self.manifest["target"]["providers"],
            self.folder / "engine_cache" / model_hash[:16],  # an engine fits only one model
        )
        self._input = self._session.get_inputs()[0]
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._check_fit()

    def _check_fit(self) -> None:
        preprocessing = self.manifest["preprocessing"]
        size_fits = self._input.shape[2:] == [preprocessing["height"], preprocessing["width"]]
        if not size_fits or self._session.get_outputs()[0].shape[-1] != len(
            self.manifest["classes"]
        ):
            raise RunnerError(
                f"The size or classes in {self.folder / MANIFEST_FILE} are not those of "
                f"{MODEL_FILE}. Compile the bundle again."
            )

    def predict(self, data: bytes) -> Detections:
        """Everything found in one encoded image, however low its score."""
        image = prepare(data, self.manifest["preprocessing"])
        outputs = self._session.run(self._outputs, {self._input.name: image.tensor})
        named = {name: output[0] for name, output in zip(self._outputs, outputs)}
        decoding = self.manifest["decoding"]
        return DECODERS[decoding["decoder"]](named, image.original, image.resized, decoding)
