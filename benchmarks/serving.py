"""2,000 requests from 16 clients, a tenth of them bad, while /ping and memory are watched.

python -m benchmarks.serving BUNDLE
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import urllib3

from edgewise.runner.bundle import Bundle

REQUESTS, CLIENTS = 2000, 16
Case = tuple[bytes, str, int, object]  # body, content type, and the status and answer expected


def cases(folder: Path) -> list[Case]:
    bundle = Bundle(folder)
    images = [path.read_bytes() for path in sorted(folder.glob("samples/[0-9].*"))]
    good: list[Case] = [
        (each, "image/jpeg", 200, bundle.confident(each).as_rows(bundle.manifest["classes"]))
        for each in images
    ]
    bad: list[Case] = [
        (images[0][:900], "image/jpeg", 400, None),
        (b"", "image/png", 400, None),
        (b"{}", "application/json", 415, None),
        (bytes(7 << 20), "image/jpeg", 413, None),
    ]
    return [
        bad[at // 10 % len(bad)] if at % 10 == 9 else good[at % len(good)] for at in range(REQUESTS)
    ]


def load(url: str, server: psutil.Process, requests: list[Case]) -> None:
    pool = urllib3.PoolManager(maxsize=CLIENTS + 1, retries=False)

    def send(case: Case) -> str:
        body, kind, status, answer = case
        reply = pool.request(
            "POST", f"{url}/invocations", body=body, headers={"Content-Type": kind}
        )
        right = reply.status == status and (answer is None or json.loads(reply.data) == answer)
        return str(reply.status) if right else "wrong"

    pings, memory, start = [], [], time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        futures = [clients.submit(send, case) for case in requests]
        while not futures[-1].done():
            asked = time.perf_counter()
            assert pool.request("GET", f"{url}/ping").status == 200
            pings.append(time.perf_counter() - asked)
            memory.append(server.memory_info().rss / 1e6)
            time.sleep(0.1)
    answers = Counter(future.result() for future in futures)
    print(f"{REQUESTS / (time.perf_counter() - start):.0f} requests a second: {dict(answers)}.")
    marks = ", ".join(f"{memory[len(memory) * share // 100]:.0f}" for share in (10, 50, 99))
    print(f"The slowest /ping took {max(pings):.3f} s. MB at 10%, 50% and 99% of the run: {marks}.")


def main(folder: Path) -> None:
    requests = cases(folder)
    with tempfile.TemporaryDirectory() as scratch:
        settings = ["task=serve", f"checkpoint={folder}", "task.port=0", f"output_dir={scratch}"]
        with subprocess.Popen(
            [sys.executable, "-m", "edgewise", *settings], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                found = (re.search(r"Serving on (\S+)", line) for line in server.stdout or ())
                load(next(filter(None, found))[1], psutil.Process(server.pid), requests)
            finally:
                server.terminate()
                server.communicate()
        print(f"It stopped on SIGTERM with status {server.returncode}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
