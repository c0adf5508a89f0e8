"""The public gRPC API, compiled from its .proto files when this is imported."""

import sys

import grpc
import numpy as np

from tests.support.program import SOURCE

sys.path.append(str(SOURCE / "proto"))
inference, inference_grpc = grpc.protos_and_services("weft/v1/inference.proto")
cluster, cluster_grpc = grpc.protos_and_services("weft/v1/cluster.proto")
jobs, jobs_grpc = grpc.protos_and_services("weft/v1/jobs.proto")


def request(prompt, max_tokens, sampling=None, **fields):
    """`prompt` is a text, a list of ids or a Chat. It is greedy unless `sampling` is given.

    All of it is computed unless it asks otherwise, so that a repeated request tests as much.
    """
    if isinstance(prompt, str):
        fields["text"] = prompt
    elif isinstance(prompt, list):
        fields["token_ids"] = {"ids": prompt}
    else:
        fields["chat"] = prompt
    fields.setdefault("ignore_eos", True)
    fields.setdefault("no_prefix_cache", True)
    return inference.GenerateRequest(
        max_tokens=max_tokens, sampling=sampling or {"temperature": 0}, **fields
    )


def chat(*contents):
    """A user's turns and the assistant's, alternately."""
    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": text} for i, text in enumerate(contents)]
    return inference.Chat(messages=messages)


def ids_of(response):
    return [token.id for token in response.choices[0].tokens]


def logits_of(response):
    """A row for each scored token, then for each generated one."""
    tokens = [*response.prompt_tokens, *response.choices[0].tokens]
    return np.array([token.logits[:] for token in tokens], np.float32)


def assert_same(response, expected):
    """The same tokens, from logits of the same bits."""
    assert ids_of(response) == ids_of(expected)
    assert np.array_equal(*(logits_of(r).view(np.uint32) for r in (response, expected)))
