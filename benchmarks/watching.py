"""watch.py on a 1080p clip: its CPU time, and its rate beside decoding and the forward pass.

python -m benchmarks.watching [--animation FILE.gif]

The clip is the demo one, enlarged, with grain, as H.264. The model is the default one, in fp32.
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import av
import cv2
import numpy as np
from PIL import Image

from benchmarks.commands import demo_bundle, quietly
from edgewise.data.demo_clip import FPS, GATE, demo_clip, true_crossings
from edgewise.runner.bundle import Bundle
from edgewise.runner.imaging import prepare
from edgewise.runner.video import Watcher
from edgewise.runner.video.recorder import record
from edgewise.runner.video.sources import Source

_ENLARGEMENT = 3
_LAPS = 3
_TURNS = 3  # of which each figure is the median
_GATE = [_ENLARGEMENT * each for each in GATE]


def rgb_frames(clip: Path) -> Iterator[np.ndarray]:
    source = Source(clip)
    with source.open():
        for frame in source.frames(1):
            yield cv2.cvtColor(frame.pixels, cv2.COLOR_BGR2RGB)


def write_full_hd(path: Path) -> None:
    grain = np.random.default_rng(0).integers(0, 6, (2, 1080, 1920, 3), np.uint8)
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", FPS, {"preset": "veryfast"})
        stream.width = 1920
        stream.height = 1080
        for _ in range(_LAPS):
            for number, frame in enumerate(rgb_frames(demo_clip())):
                rgb: Any = cv2.resize(frame, (1920, 1080))
                rgb = cv2.add(rgb, grain[number % 2])
                output.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        output.mux(stream.encode())


def decoding_rate(clip: Path) -> float:
    start = time.perf_counter()
    source = Source(clip)
    with source.open():
        frames = sum(1 for _ in source.frames(1))
    return frames / (time.perf_counter() - start)


def forward_rate(folder: Path, threads: int | None) -> float:
    bundle = Bundle(folder, ["cpu"], threads)
    tensor = prepare(np.zeros((1080, 1920, 3), np.uint8), bundle.manifest["preprocessing"]).tensor
    start = time.perf_counter()
    for _ in range(300):
        bundle.forward(tensor)
    return 300 / (time.perf_counter() - start)


def watch_rate(folder: Path, clip: Path, threads: int | None) -> float:
    flags = [f"--line=gate={','.join(map(str, _GATE))}", "--provider=cpu"]
    if threads:
        flags.append(f"--threads={threads}")
    command = [sys.executable, str(folder / "watch.py"), str(clip), *flags]
    done = subprocess.run(command, cwd=clip.parent, check=True, capture_output=True, text=True)
    return float(re.findall(r"([\d.]+) frames/s", done.stderr)[-1])


def own_cpu_milliseconds(folder: Path, clip: Path) -> float:
    """A frame's, in all threads, less what they spend in the decoder and the network."""
    cv2.setNumThreads(1)  # as watch.py does
    excluded: list[float] = []

    def exclude(call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.thread_time()
            result = call(*arguments)
            excluded.append(time.thread_time() - start)
            return result

        return timed

    # The decoder gets one thread, so that all of its time is seen.
    capture = cv2.VideoCapture(str(clip), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    timed = SimpleNamespace(
        grab=exclude(capture.grab),
        retrieve=exclude(capture.retrieve),
        get=capture.get,
        set=capture.set,
        isOpened=capture.isOpened,
        release=capture.release,
    )

    bundle: Any = Bundle(folder, ["cpu"], threads=1, shares_cpu=True)
    bundle.forward = exclude(bundle.forward)
    watcher = Watcher(bundle, clip, lines={"gate": _GATE})
    with tempfile.TemporaryFile("w") as rows, patch("cv2.VideoCapture", return_value=timed):
        before = resource.getrusage(resource.RUSAGE_SELF)
        record(watcher, predictions=rows, events=rows)
        after = resource.getrusage(resource.RUSAGE_SELF)
    total = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return 1000 * (total - sum(excluded)) / watcher.watched[0].frames


def count_demo_clip(run: Path, scratch: Path, animation: Path | None) -> None:
    settings = ["task=infer", "task.source=demo", f"task.lines={{gate:{GATE}}}"]
    quietly(*settings, f"checkpoint={run}", f"output_dir={scratch}")
    counted = json.loads((scratch / "counts.json").read_text())["sources"][0]["lines"]["gate"]
    print(f"The demo clip's counts are {'exact' if counted == true_crossings() else counted}.")
    if animation:
        frames = list(rgb_frames(scratch / "images/demo.mp4"))[::3]
        smoothed = [cv2.bilateralFilter(frame, 7, 25, 5) for frame in frames]  # for its size
        palette = Image.fromarray(np.vstack(smoothed[::10])).quantize(64, Image.Quantize.FASTOCTREE)
        first, *others = [
            Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
            for frame in smoothed
        ]
        first.save(animation, save_all=True, append_images=others, duration=3000 // FPS, loop=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--animation", type=Path)
    parser.add_argument("--run", type=Path, help="an fp32 compile run on the demo set, to reuse")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        bundle = demo_bundle(arguments.run, scratch / "run")
        count_demo_clip(bundle, scratch / "counted", arguments.animation)
        clip = scratch / "clip.mp4"
        write_full_hd(clip)

        print("\n| Frames a second | Decoding alone | Forward pass alone | Whole | Of the slower |")
        print("| --- | ---: | ---: | ---: | ---: |")
        for threads in (None, 1):
            turns = [
                (
                    decoding_rate(clip),
                    forward_rate(bundle, threads),
                    watch_rate(bundle, clip, threads),
                )
                for _ in range(_TURNS)
            ]
            decoding, forward, whole = np.median(turns, axis=0)
            name = "watch.py --threads 1" if threads else "watch.py"
            share = whole / min(decoding, forward)
            print(f"| {name} | {decoding:.0f} | {forward:.0f} | {whole:.0f} | {share:.0%} |")
        own = np.median([own_cpu_milliseconds(bundle, clip) for _ in range(_TURNS)])
        print(f"\nCPU time outside the decoder and the network: {own:.2f} ms a frame.")


if __name__ == "__main__":
    main()
