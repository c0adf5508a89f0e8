"""OpenAI's files and batches, through the official client and byte by byte."""

import json
import random

import openai
import pytest

from tests.support import rest
from tests.support.batches import generated, rows_of
from tests.support.processes import wait_until
from tests.support.program import output_of

CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def client(server):
    with rest.client_of(server) as opened:
        yield opened


def checked(model):
    """The client makes its objects without checking them."""
    return type(model).model_validate(model.to_dict())


def line(name, **fields):
    body = {"model": "gpt", "messages": rest.user("the"), "max_tokens": 4} | fields
    return json.dumps({"custom_id": name, "method": "POST", "url": CHAT, "body": body}) + "\n"


def create(client, text, **fields):
    file = client.files.create(file=("in.jsonl", text.encode()), purpose="batch")
    fields = {"endpoint": CHAT, "completion_window": "24h"} | fields
    return checked(client.batches.create(input_file_id=file.id, **fields))


def finished(client, batch):
    wait_until(lambda: client.batches.retrieve(batch.id).status != "in_progress")
    return checked(client.batches.retrieve(batch.id))


def test_a_batch(server, client):
    text = line("a") + line("bad", temperature=-1) + line("b", seed=1)
    batch = finished(client, create(client, text, metadata={"note": "织"}))
    assert (batch.status, batch.endpoint, batch.metadata) == ("completed", CHAT, {"note": "织"})
    assert batch.request_counts.to_dict() == {"total": 3, "completed": 2, "failed": 1}
    assert batch.created_at <= batch.completed_at

    output = client.files.content(batch.output_file_id).text
    assert checked(client.files.retrieve(batch.output_file_id)).bytes == len(output.encode())
    rows = rows_of(output)
    assert [row["custom_id"] for row in rows] == ["a", "b"]
    reply = openai.types.chat.ChatCompletion.model_validate(rows[1]["response"]["body"])
    direct = client.chat.completions.create(
        model="m", messages=rest.user("the"), max_tokens=4, seed=1
    )
    assert reply.choices == direct.choices
    assert batch.usage.total_tokens == sum(
        r["response"]["body"]["usage"]["total_tokens"] for r in rows
    )
    (error,) = rows_of(client.files.content(batch.error_file_id).text)
    assert (error["custom_id"], error["response"]["status_code"]) == ("bad", 400)
    assert "temperature" in error["response"]["body"]["error"]["message"]

    results = ("job", "results", "--server", server.address, batch.id)
    assert rows_of(output_of(*results)) == [rows[0], error, rows[1]]
    assert client.files.delete(batch.output_file_id).deleted
    assert rows_of(output_of(*results)) == [error]
    with pytest.raises(openai.NotFoundError):
        client.files.content(batch.output_file_id)


def test_a_file_with_problems_makes_a_failed_batch(client):
    batch = create(client, line("a") + "{\n" + line("a") + '{"prompt": "a"}\n')
    assert (batch.status, batch.output_file_id) == ("failed", None)
    assert [error.line for error in batch.errors.data] == [2, 3, 4]
    assert client.batches.retrieve(batch.id).errors == batch.errors


def test_cancelling_keeps_what_has_finished(server, client):
    endless = (line(f"long{i}", max_tokens=1900, ignore_eos=True) for i in range(500))
    batch = create(client, line("short") + "".join(endless))
    wait_until(lambda: client.batches.retrieve(batch.id).request_counts.completed)
    with pytest.raises(openai.BadRequestError, match="which is running"):
        client.files.delete(batch.input_file_id)
    cancelled = checked(client.batches.cancel(batch.id))
    assert cancelled.status == "cancelled"
    server.await_idle()
    assert client.batches.cancel(batch.id) == cancelled
    assert generated(client.files.content(cancelled.output_file_id).text)[0][0] == "short"
    assert client.files.delete(batch.input_file_id).deleted


def test_lists_come_in_pages(client):
    batches = [finished(client, create(client, line("a"))) for _ in range(3)]
    assert [batch.id for batch in client.batches.list(limit=2)][2::-1] == [b.id for b in batches]
    inputs = [batch.input_file_id for batch in batches]
    assert [f.id for f in client.files.list(purpose="batch", limit=2, order="asc")][-3:] == inputs
    assert client.files.list().data[0].id == batches[-1].output_file_id


@pytest.mark.parametrize("size", [0, 1, 1 << 20, (3 << 20) + 1])
def test_a_file_comes_back_as_it_went(client, size):
    contents = (b"\r\n--" + random.Random(1).randbytes(size))[:size]
    file = checked(client.files.create(file=("a; b='c' 织\\.jsonl", contents), purpose="batch"))
    assert (file.filename, file.bytes) == ("a; b='c' 织\\.jsonl", size)
    assert client.files.content(file.id).content == contents


def test_what_is_not_offered_is_refused_by_name(client):
    before = client.files.list().data
    with pytest.raises(openai.BadRequestError, match="purpose"):
        client.files.create(file=b"a" * (5 << 20), purpose="fine-tune")
    expiry = {"anchor": "created_at", "seconds": 3600}
    with pytest.raises(openai.BadRequestError, match="expires_after"):
        client.files.create(file=b"a" * (5 << 20), purpose="batch", expires_after=expiry)
    assert client.files.list().data == before
    with pytest.raises(openai.BadRequestError, match="/v1/embeddings"):
        create(client, line("a"), endpoint="/v1/embeddings")
    with pytest.raises(openai.NotFoundError, match="file-none"):
        client.batches.create(input_file_id="file-none", endpoint=CHAT, completion_window="24h")


FORM = (
    b'--x\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\nab\r\n-\r\n'
    b"--x\r\ncontent-disposition: form-data; name=purpose\r\n\r\nbatch\r\n--x--\r\n"
)
FORM_TYPE = {"Content-Type": 'multipart/form-data; boundary="x"'}


def test_a_chunked_upload_leaves_the_connection_usable(server):
    pieces = (FORM[at : at + 3] for at in range(0, len(FORM), 3))
    connection = rest.send(server, "/v1/files", pieces, headers=FORM_TYPE)
    path = f"/v1/files/{json.load(connection.getresponse())['id']}/content"
    for method, body in [("HEAD", b""), ("GET", b"ab\r\n-")]:
        connection.request(method, path)
        assert connection.getresponse().read() == body


def test_an_upload_that_breaks_off_leaves_nothing(server, client):
    before = client.files.list().data
    assert rest.fetch(server, "/v1/files", FORM[:-6], headers=FORM_TYPE)[0] == 400
    assert rest.fetch(server, "/v1/files", FORM)[0] == 400
    longer = FORM_TYPE | {"Content-Length": str(10 << 20)}
    rest.send(server, "/v1/files", FORM[:70] + b"a" * (2 << 20), headers=longer).close()
    assert client.files.list().data == before
