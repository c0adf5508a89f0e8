"""Writes the fuzzers' model, dictionaries and first inputs into a folder.

usage: python -m tests.fuzz.seeds FOLDER
"""

import json
import os
import re
import sys
from pathlib import Path

import gguf
import grpc

from tests.serving.test_constraints import EDGES, SCHEMAS
from tests.support.batches import mixed_lines
from tests.support.chat_families import FAMILIES, TOOLS
from tests.support.program import SOURCE
from tests.support.tiny_families import FAMILIES as TINY_MODELS
from tests.support.tiny_model import CHAT_TEMPLATE, TinyModel

SHAPE = {"layers": 1, "width": 32, "inner": 32, "heads": 2, "kv_heads": 1}
# Where each target's keywords are string literals.
KEYWORDS = {
    "api_request": ["coordinator/api/openai", "coordinator/chat/*.*", "coordinator/chat/dialects"],
    "gguf": ["model/*.cc", "model/arch", "coordinator/text/*.cc"],
    "job_input": ["coordinator/api/openai", "coordinator/jobs/input.*"],
    "schema": ["coordinator/grammar"],
    "template": ["coordinator/text/jinja"],
}


def headers(folder):
    plain = [TinyModel(name, **SHAPE) for name in ("llama", "qwen3", "qwen2moe", "granitemoe")]
    for model in plain + [make(layers=3) for make in TINY_MODELS.values()]:
        path = model.write(folder / "seed.gguf")
        yield path.read_bytes()[: gguf.GGUFReader(path).data_offset]


def requests():
    common = {"n": 1, "stop": ["ab"], "seed": 1, "logit_bias": {"7": 1}, "max_tokens": 9}
    call = {"id": "a", "function": {"name": "now", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "b"},
    ]
    for family in FAMILIES.values():
        for choice in ("auto", "required"):
            body = common | {"messages": messages, "tools": TOOLS, "tool_choice": choice}
            yield f"{json.dumps(body)}\0{family.reply}"
    for prompt in ("a é", [[1, 2], [3]]):
        yield json.dumps(common | {"prompt": prompt, "echo": True, "logprobs": 2}) + "\0xy"
    yield json.dumps({"prompt": "a", "response_format": {"type": "json_object"}}) + "\0{}"


def plans():
    step = grpc.protos("weft/internal/step.proto")
    sampling = {"temperature": 1, "top_p": 0.9, "repeat_penalty": 1}
    setup = {"sampling": sampling | {"logit_bias": {3: 1}}, "logprobs": 2, "logits": True}
    fork = {"sampling": sampling, "cached": 2, "copied_page": 1}
    sample = {"sample": True, "allowed": b"\x0f" * 37}
    outputs = [{"token": 1}, sample | {"row": 2}]
    steps = [
        [{"setup": setup, "new_pages": [1], "tokens": [1, 2, 3], "outputs": outputs}],
        [
            {"position": 3, "sampled_in_step": 1, "outputs": [sample]},
            {"slot": 1, "setup": fork, "new_pages": [2], "position": 2, "tokens": [4]},
        ],
        [{"position": 4, "tokens": [1, 2], "drafted": 1, "outputs": [sample, sample | {"row": 1}]}],
        [{"position": 5, "tokens": [3], "outputs": [sample]}],
    ]
    encoded = [step.StepPlan(sequences=sequences).SerializeToString() for sequences in steps]
    yield b"".join(bytes([len(plan)]) + plan for plan in encoded)


def job_inputs():
    lines = "\r\n".join(map(json.dumps, mixed_lines(5)))
    part = '--x\r\nContent-Disposition: form-data; name="file"; filename=a\r\n\r\n'
    return ["3\ufeff" + lines, "1plain\n\n织\r", f"5{part}{lines}\r\n{part}\r\n--x--"]


def templates():
    yield CHAT_TEMPLATE
    yield "{{ ('%s' % [1, 2.5][::-1])|trim|replace('a', 'b') ~ range(3)|map('string')|join }}"
    if public := os.environ.get("WEFT_CONFORMANCE_DIR"):
        yield from (path.read_text() for path in Path(public, "conformance/templates").iterdir())


def keywords(places):
    paths = [p for place in places for p in SOURCE.glob(place if "*" in place else f"{place}/*")]
    return {
        word for path in paths for word in re.findall(r'"[\w$.<>/|=-]{2,40}"', path.read_text())
    }


def main(folder):
    folder.mkdir(exist_ok=True)
    TinyModel(**SHAPE, template=CHAT_TEMPLATE + "{# <think> #}").write(folder / "model.gguf")
    seeds = {
        "api_request": requests(),
        "gguf": headers(folder),
        "job_input": job_inputs(),
        "schema": map(json.dumps, [*SCHEMAS.values(), *EDGES]),
        "step_plan": plans(),
        "template": templates(),
        "tokenizer": (f"{i}<s> ab aaaa e\u0301's 12345\r\n 织🧵" for i in range(6)),
    }
    for target, inputs in seeds.items():
        (folder / target).mkdir(exist_ok=True)
        for i, seed in enumerate(inputs):
            (folder / target / f"seed{i}").write_bytes(
                seed if type(seed) is bytes else seed.encode()
            )
        words = keywords(KEYWORDS.get(target, [])) | {'"<s>"'}
        (folder / f"{target}.dict").write_text("\n".join(sorted(words)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
