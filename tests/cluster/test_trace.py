"""--trace puts every process's work on one clock."""

import json
import shutil
from collections import defaultdict

import pytest

from tests.support import api
from tests.support.processes import wait_until
from tests.support.program import output_of, refusal_of
from tests.support.tiny_model import TinyModel


def tracks_of(text):
    """Each process's spans, by its name."""
    events = json.loads(text)
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["pid"]]].append(event)
    return tracks


def span(track, name, step):
    return [event for event in track if (event["name"], event["args"]["step"]) == (name, step)][-1]


def test_a_step_passes_from_stage_to_stage(tiny, tmp_path):
    trace = tmp_path / "trace.json"
    flags = ("--local-workers", 2, "--draft-tokens", 0, "--trace", trace)
    output_of("bench", "-m", tiny, "-p", 0, "-n", 8, "-r", 1, *flags)
    tracks = tracks_of(trace.read_text())
    coordinator = tracks.pop("coordinator")
    first, last = sorted(tracks.values(), key=lambda track: track[0]["name"] != "embed")
    for step in range(1, 17):
        path = [(first, "embed"), (first, "send"), (last, "head"), (coordinator, "schedule")]
        starts = [span(track, name, step)["ts"] for track, name in path]
        assert starts == sorted(starts)
    layers = [event["args"]["layer"] for event in first + last if event["name"] == "attention"]
    assert sorted(layers) == sorted(16 * list(range(7)))


def test_expert_workers(tmp_path):
    model = TinyModel(experts=8, used=4).write(tmp_path / "moe.gguf")
    flags = ("--local-workers", 2, "--split", "experts", "--trace", tmp_path / "trace.json")
    output_of("run", "-m", model, "-n", 4, *flags, "hello")
    tracks = tracks_of((tmp_path / "trace.json").read_text()).values()
    names = [{event["name"] for event in track} for track in tracks]
    assert {"experts", "send"} in names
    assert any({"route", "wait for experts", "mix"} <= some for some in names)


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare")
def test_another_hosts_clock_and_an_unfinished_file(processes, tiny, tmp_path):
    trace, boot_id = tmp_path / "trace.json", tmp_path / "boot_id"
    boot_id.write_text("another\n")
    disguise = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    elsewhere = ["unshare", "-r", "--mount", "--time", "--monotonic", 86400, "sh", "-c", disguise]
    server = processes.expect(tiny, 1, "--trace", trace)
    name = 'a "far" one'
    processes.join(server.address, name, prefix=[*elsewhere, boot_id])
    server.ready().generate(api.request([1], 1))
    wait_until(lambda: '"head"' in trace.read_text() and '"schedule"' in trace.read_text())
    server.process.kill()
    tracks = tracks_of(trace.read_text() + "]")
    apart = span(tracks[name], "head", 1)["ts"] - span(tracks["coordinator"], "schedule", 1)["ts"]
    assert abs(apart) < 600e6  # Their clocks are a day apart.


def test_a_file_that_cannot_be_written(tiny, tmp_path):
    refusal = refusal_of("run", "-m", tiny, "--trace", tmp_path / "no/trace.json", "hi")
    assert "cannot write the trace" in refusal
