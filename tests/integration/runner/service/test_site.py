"""watch.py left unattended. tests/devices runs these again on JetPack 4's Python and libraries."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from edgewise.runner.manifest import file_hash
from tests.builders import wait_for
from tests.destinations import PASSWORD, Broker, webhook
from tests.integration.runner.service.running import TOKEN, Camera, Site
from tests.unit.runner.bundles import rebuild_manifest
from tests.unit.runner.scenes import write_clip


@pytest.fixture
def device_python():
    return [sys.executable]


@pytest.fixture
def camera():
    with closing(Camera()) as camera:
        yield camera


@pytest.fixture
def site(device_python, nano_bundle, camera, tmp_path):
    bundle = shutil.copytree(nano_bundle, tmp_path / "bundle")
    with closing(Site(tmp_path, device_python, bundle, camera)) as site:
        yield site


def ids(events):
    return list(dict.fromkeys(event["id"] for event in events))


def cross(site, camera):
    """Send a tile across the line, and wait until its crossing is stored."""
    before = len(site.events("crossed"))
    camera.send_tile()
    wait_for(lambda: len(site.events("crossed")) > before)


def test_events_survive_sigkill_and_outages_and_arrive_in_order(site, camera, tmp_path):
    with Broker(tmp_path) as broker, webhook() as hook:
        site.environment |= {"MQTT": PASSWORD, "HOOK": f"{hook.url}/{TOKEN}"}
        site.settings["webhook"] = {"url": "${HOOK}", "headers": {"X-Key": "${MQTT}"}}
        site.settings["mqtt"] = {"url": f"mqtts://localhost:{broker.tls_port}", "ca": "ca.pem"}
        site.settings["mqtt"] |= {"username": "me", "password": "${MQTT}"}
        process = site.start()
        site.wait_until_healthy()
        cross(site, camera)
        wait_for(lambda: broker.events and hook.events)
        assert site.start().wait() == 2
        assert "Another watch.py is using" in site.log.read_text()
        commands = [each.cmdline() for each in psutil.Process().children(recursive=True)]

        process.kill()
        wait_for(lambda: broker.last("edgewise/dock/available") == "offline")
        broker.stop()
        hook.status = 302
        process = site.start()
        site.wait_until_healthy()
        cross(site, camera)
        cross(site, camera)
        pages = [site.get(path)[1] for path in ("/", "/metrics", "/healthz", "/edit", "/live")]
        assert "status 302" in pages[0]
        assert (
            'edgewise_undelivered_events{site="dock",camera="door",sink="mqtt"} 0' not in pages[1]
        )
        broker.start()
        hook.status = 200
        stored = site.events()
        wait_for(lambda: ids(broker.events) == ids(hook.events) == ids(stored))
        wait_for(lambda: broker.last("edgewise/dock/door/lines/gate/right") == "3")
        assert broker.last("edgewise/dock/available") == "online"
        process.terminate()
        assert process.wait() == 0
        wait_for(lambda: broker.last("edgewise/dock/available") == "offline")

    assert len(ids(stored)) == 3
    assert {(each["site"], each["camera"], len(each["model"])) for each in stored} == {
        ("dock", "door", 12)
    }
    assert hook.requests[0]["X-Key"] == PASSWORD
    sensors = [json.loads(text) for topic, text in broker.messages if topic.endswith("/config")]
    total = next(each for each in sensors if each["name"] == "door gate right")
    assert (total["state_class"], broker.last(total["state_topic"])) == ("total_increasing", "3")
    assert sum(int(row["count"] or 0) for row in site.totals()) == 3
    shown = json.dumps([commands, pages, stored, broker.messages, site.log.read_text()])
    assert TOKEN not in shown
    assert PASSWORD not in shown


def test_a_camera_is_waited_for_and_each_change_of_state_is_an_event(site, camera):
    camera.is_up = False
    site.settings["frozen_seconds"] = 2
    site.settings["cameras"]["door"] |= {"lines": {"gate": [160, 0, 160, 180]}}
    site.settings["cameras"]["door"] |= {"zones": {"bay": [0.6, 0, 1, 1]}}
    process = site.start()
    site.wait_for_fault("door is starting")
    camera.is_up = True
    site.wait_until_healthy()
    camera.send_tile(stay=True)
    wait_for(lambda: 'zone="bay"} 1' in site.get("/metrics")[1])

    camera.is_up = False
    site.wait_for_fault("door is down")
    assert "edgewise_zone_occupancy{" not in site.get("/metrics")[1]
    assert wait_for(lambda: site.events("left"))[0]["occupancy"] == 0
    camera.size, camera.is_up = (640, 360), True
    site.wait_until_healthy()
    camera.is_frozen = True
    site.wait_for_fault("door is frozen")
    camera.is_frozen = False
    site.wait_until_healthy()
    states = wait_for(lambda: site.events("state")[3:] and site.events("state"))
    assert [each["state"] for each in states] == ["down", "ok", "frozen", "ok"]

    process.terminate()
    process.wait()
    site.start()  # the line is still in the pixels of the first frame that it ever had
    site.wait_until_healthy()
    before = len(site.events("crossed"))
    cross(site, camera)
    assert site.events("crossed")[before]["direction"] == "right"


def test_a_file_that_is_already_counted_is_skipped_and_leaves_the_site_healthy(site):
    write_clip(site.folder / "clip.mp4", 5)
    site.settings["cameras"]["yard"] = {"source": "clip.mp4"}
    for frames in (5, 0):
        process = site.start()
        site.wait_until_healthy()
        metric = f'edgewise_frames_total{{site="dock",camera="yard"}} {frames}'
        wait_for(lambda metric=metric: metric in site.get("/metrics")[1])
        process.terminate()
        assert process.wait() == 0


def test_counting_goes_on_while_nothing_can_be_written(site, camera):
    site.start()
    site.wait_until_healthy()
    unlimited = resource.prlimit(site.worker().pid, resource.RLIMIT_FSIZE)
    resource.prlimit(site.worker().pid, resource.RLIMIT_FSIZE, (1, unlimited[1]))
    camera.send_tile()
    site.wait_for_fault("The database cannot be written")
    camera.send_tile()
    wait_for(lambda: 'direction="right",category="tile"} 2' in site.get("/metrics")[1])
    resource.prlimit(site.worker().pid, resource.RLIMIT_FSIZE, unlimited)
    site.wait_until_healthy()
    assert len(site.events("crossed")) == 2


def test_a_service_that_dies_is_restarted_and_systemd_is_told(site, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"edgewise-test-{os.getpid()}"
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        site.environment["NOTIFY_SOCKET"] = f"@{name}"
        site.start()
        assert [systemd.recv(99) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
    site.wait_until_healthy()
    site.worker().kill()
    wait_for(lambda: "Starting it again" in site.log.read_text())
    site.wait_until_healthy()


def altered(site, name, watch_py=None):
    """Copy the bundle, perhaps with another watch.py, as if it had been built that way."""
    copy = shutil.copytree(site.bundle, site.folder / name)
    if watch_py:
        (copy / "watch.py").write_text(watch_py)
        rebuild_manifest(copy, "files", **{"watch.py": file_hash(copy / "watch.py")})
    return copy


def test_updates_keep_the_totals_and_a_bad_one_is_undone(site, camera):
    good, crashing = altered(site, "good"), altered(site, "crashing", "raise SystemExit('no')")
    lacking = altered(site, "lacking")
    rebuild_manifest(lacking, classes=[{"id": 1, "name": "tiles"}, {"id": 2, "name": "wedge"}])
    subprocess.run(site.command("thresholds.py", "wedge=0.77"), check=True)
    site.start()
    site.wait_until_healthy()
    cross(site, camera)

    refused = site.run("update.py", lacking)
    assert refused.returncode == 2
    assert "uses the class tile" in refused.stderr
    assert "remove it in cameras.door.only" in refused.stderr
    done = site.run("update.py", good)
    assert done.returncode == 0, done.stdout + done.stderr
    (installed,) = (site.state / "bundles").iterdir()
    assert str(installed / "watch.py") in site.worker().cmdline()
    assert json.loads((installed / "manifest.json").read_text())["user_thresholds"][1] == 0.77

    undone = site.run("update.py", crashing)
    assert (undone.returncode, "ended, with status 1" in undone.stderr) == (3, True)
    site.wait_until_healthy()
    assert list((site.state / "bundles").iterdir()) == [installed]
    assert str(installed / "watch.py") in site.worker().cmdline()

    before = site.worker()
    assert site.run("update.py", "--rollback").returncode == 0
    wait_for(lambda: not before.is_running())
    site.wait_until_healthy()
    assert str(site.bundle / "watch.py") in site.worker().cmdline()
    cross(site, camera)
    wait_for(lambda: 'direction="right",category="tile"} 2' in site.get("/metrics")[1])


def test_the_flags_keep_their_totals_and_deliver_to_a_url(site, camera):
    with webhook() as hook:
        flags = ["${DOOR}", "--line=gate=0.5,0,0.5,1", "--only=tile", "--provider=cpu"]
        flags += [f"--view={site.port}", f"--events={hook.url}"]
        for total, stop in enumerate((signal.SIGKILL, signal.SIGTERM), 1):
            process = site.start(*flags)
            site.wait_until_healthy()
            camera.send_tile()
            wait_for(lambda total=total: len(ids(hook.events)) == total)
            process.send_signal(stop)
            process.wait()
    (counts,) = json.loads((site.folder / "counts.json").read_text())["sources"]
    assert (counts["source"], counts["lines"]["gate"]["right"]) == ("${DOOR}", {"tile": 2})
    assert sorted(path.name for path in site.folder.glob("[ch]*")) == [
        "counts.json",
        "counts.state",
    ]


def test_a_reader_of_stdout_that_stalls_stops_neither_the_frames_nor_sigterm(site):
    flags = ["${DOOR}", "--threshold=0", "--provider=cpu", f"--view={site.port}"]
    process = site.start(*flags, stdout=subprocess.PIPE, pipesize=4096)
    site.wait_until_healthy()

    def frames():
        return int(site.get("/metrics")[1].split("\nedgewise_frames_total")[1].split()[1])

    wait_for(lambda: frames() > 50)
    process.terminate()
    assert process.wait(60) == 0
    assert all(json.loads(line) for line in process.stdout.read().splitlines())
