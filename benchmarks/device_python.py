"""Does a bundle give the same boxes under a device's Python as under this one?

python benchmarks/device_python.py BUNDLE OLD_PYTHON IMAGE...
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

_VERSIONS = (
    "import platform, cv2, onnxruntime, pkgutil; print('Python', platform.python_version(), "
    "'onnxruntime', onnxruntime.__version__, 'OpenCV', cv2.__version__, "
    "'with' if pkgutil.find_loader('torch') else 'without', 'torch')"
)


def predict(python: str, bundle: Path, images: list[str]) -> list[dict[str, Any]]:
    command = [python, "-I", str(bundle / "predict.py"), *images]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(bundle: Path, old_python: str, images: list[str]) -> int:
    subprocess.run([old_python, "-c", _VERSIONS], check=True)
    here, there = (predict(python, bundle, images) for python in (sys.executable, old_python))
    print(f"{len(here)} boxes here and {len(there)} there, in {len(images)} images")
    if not here or len(here) != len(there):
        return 1
    # Boxes whose scores nearly tie may swap places, so each is paired with its nearest.
    worst = max(
        min(
            float(np.abs(np.subtract(ours["bbox"], theirs["bbox"])).max())
            for theirs in there
            if all(ours[key] == theirs[key] for key in ("file_name", "category_id"))
        )
        for ours in here
    )
    print(f"The largest difference in any coordinate is {worst:.3f} px")
    verified = subprocess.run([old_python, "-I", str(bundle / "verify.py")]).returncode
    return verified or int(worst > 0.5)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
