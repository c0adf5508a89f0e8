"""Certificates and API keys. Python's ssl module, grpcio and the openai client are the callers."""

import json
import shutil
import ssl
import stat
import subprocess
import time

import grpc
import openai
import pytest

from tests.support import api, rest
from tests.support.network import COORDINATOR, Network
from tests.support.processes import PATIENCE, Processes, wait_until
from tests.support.program import output_of, refusal_of

KEY, OTHER_KEY = "sk-first-5ecret", "sk-second-5ecret"
SHORT = api.request("the", 12)
RUN = ("run", "--raw", "-n", 12, "--temperature", 0, "--ignore-eos", "the")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two clusters' certificates, a file of keys, and a node whose certificate has expired."""
    folder = tmp_path_factory.mktemp("secrets")
    output_of("certs", folder / "ours", "head", "192.0.2.2", "--alias", "weft.example")
    output_of("certs", folder / "ours", "late")
    output_of("certs", folder / "theirs")
    (folder / "keys").write_bytes(f"\ufeff# Ours\r\n{KEY}\r\n\r\n{OTHER_KEY}".encode())
    shutil.copytree(folder / "ours/late", folder / "expired")
    (folder / "names").write_text("subjectAltName = DNS:node.weft.invalid")
    for command in (
        "req -new -subj /CN=late -key expired/node.key -out request",
        "x509 -req -in request -days 0 -CA ours/ca.pem -CAkey ours/ca.key -extfile names"
        " -out expired/node.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True)
    time.sleep(1.1)
    return folder


@pytest.fixture(scope="module")
def secure(tiny, folder):
    with Processes(folder) as started:
        flags = ("--certs", folder / "ours/head", "--api-key-file", folder / "keys")
        server = started.serve(tiny, *flags, "--log-level", "debug")
        yield server
        assert "5ecret" not in server.process.log() and "PRIVATE" not in server.process.log()


def channel_to(server, folder, node=None):
    files = [folder / "ours/ca.pem", *([node / "node.key", node / "node.pem"] if node else [])]
    credentials = grpc.ssl_channel_credentials(*(path.read_bytes() for path in files))
    return grpc.secure_channel(server.address, credentials, [("grpc.enable_http_proxy", 0)])


def bearing(key):
    return {"metadata": [("authorization", f"Bearer {key}")] if key else [], "timeout": PATIENCE}


def test_certs_keeps_keys_private_and_overwrites_nothing(folder):
    for key in ("ours/ca.key", "ours/head/node.key"):
        assert stat.S_IMODE((folder / key).stat().st_mode) == 0o600
    assert "has a key already" in refusal_of("certs", folder / "ours", "new", "head")
    assert not (folder / "ours/new").exists()
    assert "not a host's name" in refusal_of("certs", folder / "ours", "../up")


def test_a_worker_with_a_certificate_joins_and_fetches_its_weights(
    processes, tiny, folder, server, tmp_path
):
    model = shutil.copy(tiny, tmp_path / "moved.gguf")
    secure = processes.expect(model, 2, "--certs", folder / "ours/head")
    shutil.move(model, tmp_path / "elsewhere.gguf")
    for name in ("late", "192.0.2.2"):
        flags = ("--certs", folder / "ours" / name, "--cache-dir", tmp_path / name)
        processes.join(secure.address, name, *flags)
    assert secure.ready().generate(SHORT) == server.generate(SHORT)
    wait_until(lambda: all(worker.fetched_bytes for worker in secure.status().workers))


def test_a_stranger_cannot_join(processes, secure, server, folder):
    def refusal(address, *flags):
        return processes.join(address, "stranger", *flags).failure().splitlines()[-1]

    assert "uses TLS, and this has no certificate" in refusal(secure.address)
    assert "not one that this CA vouches" in refusal(
        secure.address, "--certs", folder / "theirs/node"
    )
    assert "certificate has expired" in refusal(secure.address, "--certs", folder / "expired")
    assert "does not use TLS" in refusal(server.address, "--certs", folder / "ours/late")

    # It trusts both CAs, so only the coordinator can object.
    both = shutil.copytree(folder / "theirs/node", processes.folder / "both")
    (both / "ca.pem").write_text(
        (both / "ca.pem").read_text() + (folder / "ours/ca.pem").read_text()
    )
    assert "refused this certificate" in refusal(secure.address, "--certs", both)
    assert secure.status().epoch == 1


@pytest.mark.parametrize("node", ["expired", "theirs/node"])
def test_the_coordinator_itself_checks_certificates(secure, folder, node):
    status = api.cluster_grpc.ClusterStub(channel_to(secure, folder, folder / node)).GetStatus
    with pytest.raises(grpc.RpcError) as caught:
        status(api.cluster.GetStatusRequest(), timeout=PATIENCE)
    assert caught.value.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED)


def test_a_workers_port_takes_only_nodes(secure, folder):
    address = secure.status().workers[0].address

    def echo(node):
        channel = channel_to(type("Worker", (), {"address": address}), folder, node)
        return list(channel.stream_stream("/weft.internal.Echo/Answer")(iter([b""]), PATIENCE))

    assert echo(folder / "ours/late") == [b""]
    for node in (None, folder / "theirs/node", folder / "expired"):
        with pytest.raises(grpc.RpcError):
            echo(node)


def test_grpc_needs_a_key_for_every_method(secure, folder, server):
    channel = channel_to(secure, folder)
    inference, cluster = (
        api.inference_grpc.InferenceStub(channel),
        api.cluster_grpc.ClusterStub(channel),
    )
    calls = [
        lambda key: inference.Generate(SHORT, **bearing(key)),
        lambda key: list(inference.GenerateStream(SHORT, **bearing(key))),
        lambda key: inference.Tokenize(api.inference.TokenizeRequest(text="a"), **bearing(key)),
        lambda key: inference.GetModel(api.inference.GetModelRequest(), **bearing(key)),
        lambda key: cluster.GetStatus(api.cluster.GetStatusRequest(), **bearing(key)),
    ]
    for call in calls:
        call(OTHER_KEY)
        for key, message in ((None, "needs an API key"), (KEY[:-1], "not one of this server's")):
            with pytest.raises(grpc.RpcError, match=message) as caught:
                call(key)
            assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert calls[0](KEY) == server.generate(SHORT)


@pytest.mark.parametrize(
    "method",
    [
        "internal.Control/Attach",
        "internal.Peer/Carry",
        "internal.Tensors/GetHeader",
        "internal.Tensors/Fetch",
        "v1.Cluster/DrainWorker",
    ],
)
def test_a_key_opens_nothing_that_is_for_nodes(secure, folder, method):
    call = channel_to(secure, folder).stream_stream(f"/weft.{method}")
    with pytest.raises(grpc.RpcError, match="node's certificate") as caught:
        list(call(iter([b""]), **bearing(KEY)))
    assert caught.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_https(secure, folder):
    context = ssl.create_default_context(cafile=folder / "ours/ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    http = openai.DefaultHttpxClient(verify=context, trust_env=False)
    root = f"https://{secure.http_address}"

    def client(key):
        return openai.OpenAI(base_url=f"{root}/v1", api_key=key, http_client=http, max_retries=0)

    rest.both_ways(client(KEY).chat.completions.create, messages=rest.user("a"), max_tokens=9)
    with pytest.raises(openai.AuthenticationError) as caught:
        client("wrong").completions.create(model="any", prompt="a" * 5_000_000)
    assert caught.value.code == "invalid_api_key"
    paths = ("/health", "/live", "/", "/status.js", "/status", "/metrics", "/v1/models")
    assert [http.get(root + path).status_code for path in paths] == [200] * 4 + [401] * 3
    assert "speaks HTTPS" in rest.fetch(secure, "/health")[1]["error"]["message"]

    endless = {"prompt": "a", "max_tokens": 30000, "extra_body": {"ignore_eos": True}}
    before = secure.status().load.steps
    with secure.paused():
        client(KEY).completions.create(model="any", stream=True, **endless).close()
        wait_until(lambda: secure.status().load.running_requests == 0)
    assert secure.status().load.steps - before < 5


def test_the_commands_take_their_secrets_from_files_or_the_environment(
    secure, server, folder, tiny, monkeypatch
):
    expected = output_of(*RUN, "--server", server.address)
    remote = ("--server", secure.address, "--ca", folder / "ours/ca.pem")
    assert output_of(*RUN, *remote, "--api-key-file", folder / "keys") == expected
    assert output_of(*RUN, "-m", tiny, "--certs", folder / "ours/head") == expected
    assert "needs an API key" in refusal_of("status", *remote)
    assert "a client --ca" in refusal_of("status", *remote[:2])
    assert "vouches" in refusal_of("status", *remote[:3], folder / "theirs/ca.pem")
    monkeypatch.setenv("WEFT_API_KEY", KEY)
    assert json.loads(output_of("status", *remote, "--json"))["epoch"] == 1
    assert "not an API key" in refusal_of("drain", *remote, "local-0")
    monkeypatch.setenv("WEFT_API_KEY", "two 5ecrets")
    assert "5ecret" not in refusal_of("status", *remote)


def test_keys_without_certificates_still_cannot_drain(processes, tiny, folder):
    keys = ("--api-key-file", folder / "keys")
    server = processes.serve(tiny, *keys)
    assert rest.fetch(server, "/v1/models")[0] == 401
    assert "not an API key" in refusal_of("drain", "--server", server.address, *keys, "local-0")


def test_listening_beyond_loopback_takes_credentials_or_insecure(processes, tiny, folder):
    certs = ("--certs", folder / "ours/head")
    with Network(2) as network:

        def refusal(*arguments, host=0):
            return processes.start(*arguments, prefix=network.on(host)).failure()

        assert "--insecure" in refusal("serve", "-m", tiny, "--grpc", "0.0.0.0:0")
        assert "--insecure" in refusal("run", "-m", tiny, "--grpc", "192.0.2.1:0", "a")
        assert "--api-key-file" in refusal("serve", "-m", tiny, *certs, "--http", "0.0.0.0:0")
        assert "--insecure" in refusal("worker", "--join", COORDINATOR, host=1)

        # With certificates and no keys, it is for nodes alone.
        network.start_coordinator(processes, tiny, *certs)
        status = ("status", "--server", "localhost:7070")
        assert "only callers with" in refusal(*status, "--ca", folder / "ours/ca.pem")
        assert processes.start(*status, *certs, prefix=network.on(0)).wait(PATIENCE) == 0


def test_a_certificate_for_another_host_is_told_from_another_cas(processes, tiny, folder):
    flags = ("--certs", folder / "ours/head", "--grpc", "127.0.0.2:0")
    address = processes.listen(tiny, *flags).address
    refusal = refusal_of("status", "--server", address, "--ca", folder / "ours/ca.pem")
    assert "does not name that host" in refusal
