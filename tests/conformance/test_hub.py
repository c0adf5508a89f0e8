"""hf: references and the cache, against a stand-in for the hub on loopback."""

import contextlib
import hashlib
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

import gguf
import numpy as np
import pytest

from tests.support.batches import small_disk
from tests.support.program import WEFT
from tests.support.tiny_checkpoint import make_checkpoint
from tests.support.tiny_model import TinyModel

PAGE = 2  # Entries in a page of a listing.


class Handler(BaseHTTPRequestHandler):
    server: "Hub"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.authorizations.append(self.headers["Authorization"])
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif url.path == "/api/models/owner/repo/tree/main":
            self.send_page(int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif not url.path.startswith("/owner/repo/resolve/main/"):
            self.answer(404)
        elif hub.storage:
            self.answer(302, b"moved", Location=hub.storage.url + self.path)
        else:
            self.send_file(unquote(url.path.removeprefix("/owner/repo/resolve/main/")))

    def answer(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.server.sent.append(len(body[:sent]))
        with contextlib.suppress(ConnectionError):  # A client hangs up once it has enough.
            self.wfile.write(body[:sent])

    def send_page(self, start):
        entries = self.server.listing()
        link = f'<{self.server.url}/next?recursive=true&cursor={start + PAGE}>; rel="next"'
        more = {"Link": link} if start + PAGE < len(entries) else {}
        self.answer(200, json.dumps(entries[start : start + PAGE]).encode(), **more)

    def send_file(self, path):
        data = self.server.files[path]
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        start = int(first)
        self.server.downloads.append((path, start))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            self.answer(fault)
            return
        if fault == "flip":
            data = data[:-1] + bytes([data[-1] ^ 1])
        if fault == "longer":
            data += b"more"
        sent = 1000 if fault == "cut" else None
        if (start or last) and fault != "no ranges":
            end = int(last) + 1 if last else len(data)
            span = f"bytes {start}-{end - 1}/{len(data)}"
            self.answer(206, data[start:end], sent, Content_Range=span)
        else:
            self.answer(200, data, sent)


class Hub(ThreadingHTTPServer):
    """Serves owner/repo. Each request for a file suffers the next of `faults`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.token, self.storage = {}, None, None
        self.faults, self.downloads, self.authorizations, self.sent = [], [], [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def listing(self):
        entries = [{"type": "directory", "path": "folder", "size": 0, "oid": "0" * 40}]
        for path, data in self.files.items():
            blob = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            entries.append({"type": "file", "path": path, "size": len(data), "oid": blob})
            if path.endswith((".gguf", ".safetensors")):
                large = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
                entries[-1] |= {"oid": "0" * 40, "lfs": large}
        return entries

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def hub():
    server = Hub()
    yield server
    server.stop()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def weft(hub, cache):
    def weft(*arguments, fails=False, **variables):
        environment = {"HF_ENDPOINT": hub.url + "/", "WEFT_CACHE_DIR": str(cache), **variables}
        result = subprocess.run(
            [WEFT, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert result.returncode == int(fails), result.stderr
        return result.stdout + result.stderr

    return weft


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def model(hub, weft, tmp_path):
    """The hub holds this GGUF file, as m-Q8_0.gguf."""
    weft("quantize", make_checkpoint().write(tmp_path / "tiny"), tmp_path / "m.gguf", "Q8_0")
    hub.files["m-Q8_0.gguf"] = (tmp_path / "m.gguf").read_bytes()
    return hub.files["m-Q8_0.gguf"]


def cached(cache, pattern="*.gguf"):
    (path,) = cache.rglob(pattern)
    return path


def test_the_chosen_file_is_fetched_once_and_then_opens_offline(hub, weft, cache, model):
    path = "a b#c/m%-Q4_0.gguf"
    assert quote(path) != path
    hub.files |= {".gitattributes": b"", "mmproj-Q4_0.gguf": b"other", path: model}
    first = weft("inspect", "hf:owner/repo:q4_0")
    assert hub.downloads == [(path, 0)]
    assert cached(cache).read_bytes() == model
    assert "Q4_0, Q8_0" in weft("inspect", "hf:owner/repo:Q4", fails=True)
    hub.stop()
    os.utime(cached(cache), (0, 0))
    assert weft("inspect", "hf:owner/repo:Q4_0") == first


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut"] * 6, [0, 1000, 2000, 3000, 4000, 5000, 6000]),
        ([503, 429], [0, 0, 0]),
        (["cut", "no ranges"], [0, 1000]),
        (["cut", 416], [0, 1000, 0]),
    ],
)
def test_a_download_resumes(hub, weft, cache, model, faults, starts):
    hub.faults = list(faults)
    weft("inspect", "hf:owner/repo")
    assert [start for _, start in hub.downloads] == starts
    assert cached(cache).read_bytes() == model


@pytest.mark.parametrize("stale", [False, True])
def test_a_later_run_resumes_and_discards_stale_bytes(hub, weft, cache, model, stale):
    hub.faults = ["cut", 403]
    assert "403" in weft("inspect", "hf:owner/repo", fails=True)
    assert not list(cache.rglob("*.gguf"))
    if stale:
        cached(cache, "*.part").write_bytes(bytes(1000))
    weft("inspect", "hf:owner/repo")
    assert [start for _, start in hub.downloads[2:]] == ([1000, 0] if stale else [1000])
    assert cached(cache, "*.gguf*").read_bytes() == model


@pytest.mark.parametrize(("fault", "named"), [("flip", "checksum"), ("longer", "more than")])
def test_a_damaged_download_never_enters_the_cache(hub, weft, cache, model, fault, named):
    hub.faults = [fault]
    assert named in weft("inspect", "hf:owner/repo", fails=True)
    assert not list(cache.rglob("*.gguf"))
    weft("inspect", "hf:owner/repo")
    assert cached(cache).read_bytes() == model


def test_a_damaged_entry_is_fetched_again(hub, weft, cache, model):
    weft("inspect", "hf:owner/repo")
    for damaged in [model[:-100], model[:-100] + bytes(100)]:
        cached(cache).write_bytes(damaged)
        weft("inspect", "hf:owner/repo")
        assert cached(cache).read_bytes() == model
    cached(cache, "gguf-").write_text("")
    weft("inspect", "hf:owner/repo")
    assert len(hub.downloads) == 3


def test_the_token_goes_to_the_hub_alone(hub, weft, cache, model):
    hub.token, hub.storage = "hf_secret", Hub()
    hub.storage.files = hub.files
    assert "set HF_TOKEN" in weft("inspect", "hf:owner/repo", fails=True)
    output = weft("inspect", "hf:owner/repo", fails=True, HF_TOKEN="hf_secret_not")
    assert "401" in output
    output += weft("inspect", "hf:owner/repo", fails=True, HF_TOKEN="hf_secret\r\nX: y")
    output += weft("inspect", "hf:owner/repo", HF_TOKEN="hf_secret\n")
    hub.storage.stop()
    assert hub.storage.authorizations == [None]
    assert "hf_secret" not in output
    assert cached(cache).read_bytes() == model


def test_all_shards_are_fetched(hub, weft, tmp_path):
    (tmp_path / "split").mkdir()
    writer = gguf.GGUFWriter(tmp_path / "split/m-F32.gguf", "llama", split_max_tensors=1)
    for index in range(3):
        writer.add_tensor(f"t{index}", np.full(4, index, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    hub.files = {f"F32/{name}": data for name, data in files_in(tmp_path / "split").items()}
    weft("quantize", "hf:owner/repo:f32", tmp_path / "whole.gguf", "F32")
    assert [t.data[0] for t in gguf.GGUFReader(tmp_path / "whole.gguf").tensors] == [0, 1, 2]


def test_mistakes_are_named_and_leave_nothing(hub, weft, tmp_path):
    assert "404" in weft("inspect", "hf:owner/other", fails=True)
    assert "hf:OWNER/REPO" in weft("inspect", "hf:../repo", fails=True)
    assert "write hf:owner/repo" in weft("inspect", "owner/repo", fails=True)
    assert "no config.json" in weft("inspect", tmp_path, fails=True)
    hub.files = {"pytorch_model.bin": b""}
    assert "no model.safetensors" in weft("inspect", "hf:owner/repo", fails=True)
    for path in ["../../../outside.gguf", str(tmp_path / "outside.gguf")]:
        hub.files = {path: b"GGUF"}
        assert "inside the repository" in weft("inspect", "hf:owner/repo", fails=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shards", [1, 2])
def test_a_checkpoint_is_converted_once_by_several_processes(hub, weft, cache, tmp_path, shards):
    needed = files_in(make_checkpoint().write(tmp_path / "tiny", shards))
    hub.files = needed | {"consolidated.safetensors": b"other", "onnx/config.json": b"{}"}
    assert "cannot write IQ2_M" in weft("inspect", "hf:owner/repo:IQ2_M", fails=True)
    assert not hub.downloads

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: weft("inspect", "hf:owner/repo"), range(4)))
    assert sorted(hub.downloads) == [(name, 0) for name in sorted(needed)]
    default = cached(cache)
    made = default.stat().st_mtime_ns

    hub.stop()
    weft("inspect", "hf:owner/repo:q8_0")
    weft("inspect", "hf:owner/repo:F16")
    assert default.stat().st_mtime_ns == made
    types = {gguf.GGUFReader(path).tensors[0].tensor_type.name for path in cache.rglob("*.gguf")}
    assert types == {"Q8_0", "F16"}


def test_an_unsupported_checkpoint_is_refused_before_its_weights(hub, weft, tmp_path):
    hub.files = files_in(make_checkpoint(hidden_act="relu").write(tmp_path / "tiny"))
    assert "relu" in weft("inspect", "hf:owner/repo", fails=True)
    assert ("model.safetensors", 0) not in hub.downloads


def test_a_folder_is_converted_again_when_it_or_the_entry_changes(weft, cache, tmp_path):
    folder = make_checkpoint().write(tmp_path / "tiny")
    weft("inspect", folder)
    original = cached(cache).read_bytes()
    cached(cache).write_bytes(original[:-100])
    weft("inspect", f"{folder}/")
    assert cached(cache).read_bytes() == original

    (folder / "chat_template.jinja").write_text("a new template")
    weft("inspect", folder)
    assert b"a new template" in cached(cache).read_bytes()


@pytest.mark.parametrize(("name", "inside"), [("XDG_CACHE_HOME", "weft"), ("HOME", ".cache/weft")])
def test_where_the_cache_is(weft, tmp_path, model, name, inside):
    weft("inspect", "hf:owner/repo", WEFT_CACHE_DIR="", **{name: str(tmp_path / "home")})
    assert cached(tmp_path / "home" / inside).read_bytes() == model


@pytest.fixture
def plan(weft):
    """The plan for a model, which counts the bytes of its every tensor."""
    flags = ("--devices", "2xcpu:1GiB", "--json", "--log-level", "error")
    return lambda model, **options: weft("plan", "-m", model, *flags, **options)


@pytest.fixture
def large_header():
    """Experts of 16 MB, after a header that takes three requests."""
    return TinyModel(experts=8, width=256, inner=320, template="x" * 200_000)


@pytest.mark.parametrize("max_tensors", [0, 10])
def test_a_plan_reads_only_gguf_headers(hub, plan, cache, tmp_path, large_header, max_tensors):
    large_header.write(tmp_path / "m-F32.gguf", max_tensors=max_tensors)
    hub.files = files_in(tmp_path)
    assert len(hub.files) == (3 if max_tensors else 1)
    assert plan("hf:owner/repo") == plan(tmp_path / min(hub.files))
    assert sum(hub.sent) < sum(map(len, hub.files.values())) / 20
    assert not cache.exists()


@pytest.mark.parametrize("faults", [["cut", 503, "cut"], ["no ranges"] * 3, [None, 416]])
def test_a_plan_survives_a_poor_server(hub, plan, tmp_path, large_header, faults):
    path = large_header.write(tmp_path / "m-F32.gguf")
    hub.files, hub.faults = files_in(tmp_path), list(faults)
    assert plan("hf:owner/repo") == plan(path)
    assert not hub.faults


def test_a_model_that_cannot_run_is_not_downloaded(hub, weft, cache, tmp_path, large_header):
    large_header.architecture = "mamba"
    hub.files["m-F32.gguf"] = large_header.write(tmp_path / "m.gguf").read_bytes()
    assert '"mamba" is not supported' in weft("run", "-m", "hf:owner/repo", "hello", fails=True)
    assert not cache.exists()
    assert "mamba" in weft("inspect", "hf:owner/repo")


def test_a_model_that_the_disk_cannot_hold_is_not_begun(hub, weft, cache, model):
    with small_disk(cache, len(model) // 2) as resize:
        assert "to a larger disk" in weft("inspect", "hf:owner/repo", fails=True)
        assert not hub.downloads
        resize(len(model) + (64 << 10))
        hub.faults = ["cut"] * 100 + [403]
        weft("inspect", "hf:owner/repo", fails=True)
        weft("inspect", "hf:owner/repo")  # What it has needs no more room.


def test_a_plan_names_a_file_that_is_cut_short(hub, plan, model):
    for length in (0, 100, len(model) - 100):
        hub.files["m-Q8_0.gguf"] = model[:length]
        assert "hf:owner/repo: m-Q8_0.gguf: " in plan("hf:owner/repo", fails=True)


@pytest.mark.parametrize(("shards", "kind"), [(1, "Q4_0"), (3, "F16"), (1, "Q4_K_M")])
def test_a_plan_foresees_a_checkpoints_conversion(hub, weft, plan, cache, tmp_path, shards, kind):
    # Rows of 1,000 are not whole blocks, so some matrices get another type.
    folder = make_checkpoint("qwen2_moe", moe_intermediate_size=1000).write(tmp_path / "c", shards)
    hub.files = files_in(folder)
    for name in (kind, "Q8_0"):
        weft("quantize", folder, tmp_path / name, name)
    expected = plan(tmp_path / kind)
    assert plan(f"hf:owner/repo:{kind}") == expected
    assert sum(hub.sent) < sum(map(len, hub.files.values())) / 20
    assert plan(folder) == plan(tmp_path / "Q8_0") != expected
    assert "cannot write IQ2_M" in plan("hf:owner/repo:IQ2_M", fails=True)
    assert not cache.exists()

    weft("inspect", "hf:owner/repo")
    hub.stop()
    assert plan(f"hf:owner/repo:{kind}") == expected
    assert len(list(cache.rglob("*.gguf"))) == 1


def test_a_plan_reads_a_cached_file_offline(hub, weft, plan, tmp_path, model):
    weft("inspect", "hf:owner/repo")
    hub.stop()
    assert plan("hf:owner/repo") == plan(tmp_path / "m.gguf")
