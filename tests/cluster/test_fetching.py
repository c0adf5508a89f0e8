"""A worker that has no copy of the model fetches its own part, once, and gets the same bits."""

import contextlib
import json
import os
import shutil
import threading

import gguf
import grpc
import pytest

from tests.support import api
from tests.support.processes import PATIENCE, Processes, wait_until
from tests.support.proxy import Meddler, Proxy, free_address
from tests.support.tiny_families import FAMILIES
from tests.support.tiny_model import TOKENS, TinyModel

control, control_grpc = grpc.protos_and_services("weft/internal/control.proto")
weights, weights_grpc = grpc.protos_and_services("weft/internal/weights.proto")

REQUEST = api.request(list(range(0, len(TOKENS), 7)), 4, logits=True)
# What a worker and its coordinator say to each other besides weights, and then some.
CHATTER = 100_000


def six_layers(**options):
    """1.7 MB in each layer, and 0.3 MB of embeddings."""
    return TinyModel(layers=6, width=256, inner=480, **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return six_layers().write(tmp_path_factory.mktemp("model") / "model.gguf")


def local_reply(processes, model):
    return processes.serve(model, workers=1).generate(REQUEST)


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("local")) as processes:
        return local_reply(processes, model)


def expect(processes, model, workers, *flags):
    """A coordinator whose path to the model leads each process to its own current folder."""
    flags = ("--local-workers", 0, "--expect-workers", workers, *flags)
    path = f"/proc/self/cwd/{model.name}"
    prefix = ("env", "-C", model.parent, f"WEFT_CACHE_DIR={processes.folder / 'head'}")
    return processes.listen(path, *flags, prefix=prefix)


def join(processes, address, name, *flags, cache=None, **options):
    cache = processes.folder / (cache or name)
    return processes.join(address, name, "--cache-dir", cache, *flags, **options)


def entries_of(processes, cache):
    """Their sizes, by path."""
    return {path: path.stat().st_size for path in (processes.folder / cache).glob("v1/*.piece")}


def size_of(processes, cache):
    return sum(entries_of(processes, cache).values())


def bytes_of(model, *prefixes):
    tensors = gguf.GGUFReader(model).tensors
    return sum(tensor.n_bytes for tensor in tensors if tensor.name.startswith(prefixes))


def end(*running):
    for process in running:
        process.kill()
        process.wait()


def run_once(processes, model, *flags):
    """Serves from one worker, with the cache "a". Returns the reply and the traffic."""
    server = expect(processes, model, 1)
    with Proxy(server.address) as proxy:
        worker = join(processes, proxy.address, "a", *flags)
        reply = server.ready().generate(REQUEST)
        end(worker, server.process)
        return reply, proxy.relayed_bytes()


def test_each_worker_fetches_its_share_and_a_restart_nothing(processes, model, expected):
    address = free_address()
    server = expect(processes, model, 3, "--grpc", address)
    with contextlib.ExitStack() as stack:
        proxies = {name: stack.enter_context(Proxy(address)) for name in "abc"}

        def start():
            return [join(processes, proxy.address, name) for name, proxy in proxies.items()]

        def traffic():
            return sum(proxy.relayed_bytes() for proxy in proxies.values())

        workers = start()
        api.assert_same(server.ready().generate(REQUEST), expected)
        for worker in server.status().workers:
            layers = range(worker.first_layer, worker.first_layer + worker.layers)
            names = [f"blk.{layer}." for layer in layers]
            names += ["token_embd"] * (0 in layers) + ["output"] * (5 in layers)
            share = bytes_of(model, *names)
            assert share < proxies[worker.name].relayed_bytes() < share + CHATTER
            assert share < size_of(processes, worker.name) < share * 1.003
        whole = bytes_of(model, "")
        wait_until(lambda: sum(w.fetched_bytes for w in server.status().workers) == whole)

        held = [entries_of(processes, name) for name in proxies]
        server.generate_all([api.request([i, 200 + i % 90], 1) for i in range(100)])
        assert [entries_of(processes, name) for name in proxies] == held

        before = traffic()
        end(*workers, server.process)
        server = expect(processes, model, 3, "--grpc", address)
        start()
        api.assert_same(server.ready().generate(REQUEST), expected)
        assert traffic() - before < CHATTER


def test_a_restart_keeps_the_placement_that_was_fetched(processes, model, expected):
    def start():
        server = expect(processes, model, 2, "--ctx", 128, "--kv-tokens", 128)
        workers = [join(processes, server.address, name) for name in "ab"]
        api.assert_same(server.ready().generate(REQUEST), expected)
        wait_until(lambda: list(processes.folder.glob("head/plans/*.json")))
        placed = server.status().workers
        end(*workers, server.process)
        return [(worker.name, worker.layers) for worker in placed]

    assert start() == [("a", 3), ("b", 3)]
    # It is as good with the workers changed round, as noise might have had it.
    (kept,) = processes.folder.glob("head/plans/*.json")
    plan = json.loads(kept.read_text())
    first, second = plan["workers"]
    first["name"], second["name"] = second["name"], first["name"]
    kept.write_text(json.dumps(plan))
    assert start() == [("b", 3), ("a", 3)]
    kept.write_text("{")
    assert start() == [("a", 3), ("b", 3)]


def test_a_new_placement_fetches_only_what_is_new(processes, model, expected):
    server = expect(processes, model, 2)
    with Proxy(server.address) as proxy:
        join(processes, proxy.address, "a")
        other = join(processes, server.address, "b")
        server.ready()
        other.kill()
        wait_until(lambda: server.status().epoch == 2)
        api.assert_same(server.generate(REQUEST), expected)
        assert proxy.relayed_bytes() < bytes_of(model, "") + CHATTER


@pytest.mark.parametrize(("architecture", "split"), [("qwen3", "layers"), ("qwen2moe", "experts")])
def test_workers_share_a_folder_and_a_tied_head(processes, tmp_path, architecture, split):
    (tmp_path / "served").mkdir()
    source = TinyModel(architecture, tied=True)
    source.set("rope_freqs.weight", range(1, 9))
    path = source.write(tmp_path / "served" / "tied.gguf")
    server = expect(processes, path, 2, "--split", split)
    for name in "ab":
        processes.join(server.address, name, prefix=("env", f"WEFT_CACHE_DIR={tmp_path}"))
    api.assert_same(server.ready().generate(REQUEST), local_reply(processes, path))
    matrices = sum(len(data) if data.ndim == 3 else 1 for data, _ in source.tensors.values())
    assert len(entries_of(processes, "weights")) == matrices


def test_a_gpu_fetches_its_experts(emulated, tmp_path):
    (tmp_path / "served").mkdir()
    source = TinyModel("olmoe", width=64, inner=64, heads=1, kv_heads=1, head_size=64, context=64)
    path = source.write(tmp_path / "served" / "moe.gguf")
    server = expect(emulated, path, 2, "--split", "experts")
    for name in "ab":
        join(emulated, server.address, name, "--device", "cuda:0")
    request = api.request([5, 6, 7], 2, logits=True)
    api.assert_same(
        server.ready().generate(request), emulated.serve(path, workers=1).generate(request)
    )
    assert entries_of(emulated, "a") and entries_of(emulated, "b")


def test_a_split_model(processes, model, tmp_path, expected):
    whole = gguf.GGUFReader(model)
    writer = gguf.GGUFWriter(tmp_path / "split.gguf", "llama", split_max_tensors=20)
    for key, field in whole.fields.items():
        if key.startswith(("llama.", "tokenizer.")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in whole.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    api.assert_same(run_once(processes, tmp_path / "split-00002-of-00003.gguf")[0], expected)


def test_another_file_at_the_coordinators_path_is_passed_over(processes, model, tmp_path, expected):
    six_layers(seed=2).write(tmp_path / model.name)
    server = expect(processes, model, 1)
    worker = join(processes, server.address, "a", prefix=("env", "-C", tmp_path))
    api.assert_same(server.ready().generate(REQUEST), expected)
    assert "model.gguf is not the coordinator's model" in worker.log()


def flip_a_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x40
    path.write_bytes(data)


def test_damaged_entries_are_fetched_again(processes, model, expected):
    run_once(processes, model)
    sizes = entries_of(processes, "a")
    *_, shortened, flipped = sorted(sizes, key=sizes.get)
    originals = [shortened.read_bytes(), flipped.read_bytes()]
    os.truncate(shortened, sizes[shortened] - 1)
    flip_a_byte(flipped, 300_000)
    reply, traffic = run_once(processes, model)
    api.assert_same(reply, expected)
    assert [shortened.read_bytes(), flipped.read_bytes()] == originals
    assert traffic < sizes[shortened] + sizes[flipped] + CHATTER


def test_the_cache_may_be_deleted_while_it_serves(processes, model, expected):
    server = expect(processes, model, 1)
    join(processes, server.address, "a")
    server.ready()
    shutil.rmtree(processes.folder / "a")
    api.assert_same(server.generate(REQUEST), expected)
    assert len(entries_of(processes, "a")) == 1  # The embeddings.


def test_a_change_that_the_fingerprint_misses_is_fetched(processes, model, tmp_path, expected):
    run_once(processes, model)
    (tmp_path / "served").mkdir()
    source = six_layers()
    source.tensors["blk.3.ffn_up.weight"][0][100] *= -1
    changed = source.write(tmp_path / "served" / model.name)
    local = [processes.serve(path, workers=1) for path in (model, changed)]
    ask = api.inference.GetModelRequest()
    assert len({server.inference.GetModel(ask).fingerprint for server in local}) == 1

    reply, traffic = run_once(processes, changed)
    api.assert_same(reply, local[1].generate(REQUEST))
    assert reply != expected
    assert traffic < bytes_of(model, "blk.3.ffn_up") + CHATTER


def test_eviction_keeps_the_bound_and_spares_a_serving_worker(processes, model, tmp_path, expected):
    bound = int(2.5 * bytes_of(model, ""))
    server = expect(processes, model, 1)
    serving = join(processes, server.address, "serving", cache="a")
    server.ready()
    in_use = entries_of(processes, "a")
    for seed in (2, 3):
        run_once(processes, six_layers(seed=seed).write(tmp_path / "m.gguf"), "--cache-size", bound)
    assert 0.9 * bound < size_of(processes, "a") <= bound
    assert in_use.items() <= entries_of(processes, "a").items()
    api.assert_same(server.generate(REQUEST), expected)
    assert "again" not in serving.log()


@pytest.mark.parametrize(
    ("flags", "prefix", "cause"),
    [
        (("--cache-dir", "cache", "--cache-size", "1MiB"), (), "but --cache-size is 1.00 MiB"),
        (("--cache-dir", "file/cache"), (), "cannot create file/cache"),
        ((), ("-u", "HOME", "-u", "WEFT_CACHE_DIR", "-u", "XDG_CACHE_HOME"), "(--cache-dir)"),
    ],
)
def test_a_cache_that_cannot_work_is_an_error(processes, model, tmp_path, flags, prefix, cause):
    (tmp_path / "file").touch()
    server = expect(processes, model, 1)
    processes.join(server.address, "a", *flags, prefix=("env", "-C", tmp_path, *prefix))
    last_line = server.process.failure().splitlines()[-1]
    assert "worker a at " in last_line
    assert cause in last_line


@pytest.mark.parametrize("victim", ["worker", "coordinator"])
def test_a_fetch_that_is_killed_resumes(processes, model, expected, victim):
    address, whole = free_address(), bytes_of(model, "")
    server = expect(processes, model, 1, "--grpc", address)
    released = threading.Event()

    def hold_the_end(data, passed):
        if passed > whole - 1_000_000:
            released.wait(PATIENCE)
        return data

    with Meddler(address, hold_the_end) as proxy:
        worker = join(processes, proxy.address, "a")
        wait_until(lambda: size_of(processes, "a") > 3 * CHATTER)
        wait_until(lambda: server.status().workers[0].fetched_bytes)
        end(worker if victim == "worker" else server.process)
        if victim == "worker":
            assert "worker a at " in server.process.failure()
        else:
            # The fetch's own connection is still held, so it has been given up.
            wait_until(lambda: "waiting for a coordinator" in worker.log())
            worker.terminate()
            assert worker.wait(PATIENCE) == 0
        released.set()
    kept = size_of(processes, "a")
    assert kept < whole
    reply, traffic = run_once(processes, model)
    api.assert_same(reply, expected)
    assert traffic < whole - kept + CHATTER
    # Only the last worker's claim is left over.
    others = [path for path in (processes.folder / "a/v1").iterdir() if path.suffix != ".piece"]
    assert [path.suffix for path in others] == [".claim"]


def test_a_piece_that_is_damaged_on_the_way_is_fetched_again(processes, model, expected):
    server = expect(processes, model, 1)
    # Of several, because the transport may cut through one.
    targets = [row[:4].tobytes() for row in gguf.GGUFReader(model).tensors[-1].data[:8]]

    def spoil_once(data, _):
        if found := next((target for target in targets if target in data), None):
            targets.clear()
            return data.replace(found, bytes(len(found)))
        return data

    with Meddler(server.address, spoil_once) as proxy:
        worker = join(processes, proxy.address, "a")
        api.assert_same(server.ready().generate(REQUEST), expected)
        assert "will try again: it was damaged on the way" in worker.log()


@pytest.mark.parametrize("change", ["overwritten", "deleted"])
def test_a_file_that_changes_under_the_coordinator(processes, model, tmp_path, expected, change):
    path = tmp_path / model.name
    shutil.copy(model, path)
    server = expect(processes, path, 1)
    if change == "deleted":
        path.unlink()
        join(processes, server.address, "a")
        api.assert_same(server.ready().generate(REQUEST), expected)
    else:
        flip_a_byte(path, -100_000)
        join(processes, server.address, "a")
        assert "model.gguf has been written to" in server.process.failure()
        assert not entries_of(processes, "a")


def test_the_service_gives_only_the_models_bytes_and_only_for_its_key(processes, model):
    server = expect(processes, model, 1)
    hello = control.WorkerMessage(hello={"protocol_version": control.PROTOCOL_VERSION})
    key = next(control_grpc.ControlStub(server.channel).Attach(iter([hello]))).welcome.fetch_key
    stub = weights_grpc.TensorsStub(server.channel)
    tensor = gguf.GGUFReader(model).tensors[0]
    size = int(tensor.n_bytes)
    good = {"tensor": tensor.name, "offset": size - 9, "bytes": 9}

    def fetch(*ranges, key=key):
        return stub.Fetch(weights.FetchRequest(key=key, ranges=ranges), timeout=PATIENCE)

    def refusal(call):
        with pytest.raises(grpc.RpcError) as caught:
            call()
        return caught.value.details()

    assert [piece.data for piece in fetch(good)] == [tensor.data.tobytes()[-9:]]
    header = stub.GetHeader(weights.HeaderRequest(key=key)).start
    assert b"llama.block_count" in header
    assert b"tokenizer" not in header

    for wrong in ("", key[:-1], key + "0"):
        assert "key" in refusal(fetch(good, key=wrong).__next__)
    assert "key" in refusal(lambda: stub.GetHeader(weights.HeaderRequest()))
    for change, cause in [
        ({"tensor": "absent"}, "no tensor absent"),
        ({"bytes": 10}, f"not among the {size} of tensor"),
        ({"offset": -1}, "from -1"),
        ({"offset": 2**63 - 1}, "not among"),
        ({"bytes": 0}, "not 0"),
        ({"bytes": -5}, "not -5"),
        ({"offset": 0, "bytes": 2**22 + 1}, "from 1 to 4194304"),
    ]:
        assert cause in refusal(fetch(good, good | change).__next__)


@pytest.mark.parametrize("name", ["gpt-oss", "deepseek2", "qwen35moe"])
def test_joined_tensors_and_biases_of_experts(processes, tmp_path, name):
    variants = {"deepseek2": {"version": 2}, "qwen35moe": {"joined": ["ffn_gate_up_exps"]}}
    model = FAMILIES[name](**variants.get(name, {})).write(tmp_path / "model.gguf")
    server = expect(processes, model, 2, "--split", "experts")
    workers = [join(processes, server.address, name) for name in "ab"]
    api.assert_same(server.ready().generate(REQUEST), local_reply(processes, model))
    assert all("fetched" in worker.log() for worker in workers)
