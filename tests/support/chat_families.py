"""Tiny models with each family's template and markers, and a script of calls in its syntax."""

import contextlib
import re
from dataclasses import dataclass, field, replace

from tests.support import rest
from tests.support.processes import Processes
from tests.support.program import conformance_path
from tests.support.rest import both_ways, user
from tests.support.tiny_model import CHAT_TEMPLATE, TOKENS, TinyModel, byte_tokens

# As in the families' own vocabularies, some markers are control tokens, which print nothing.
MARKERS = """
[TOOL_CALLS] <|python_tag|> <|tool_call|> <|/tool_call|> <|tool|> <|/tool|> <think> </think>
<arg_key> </arg_key> <arg_value> </arg_value> <|user|> <|assistant|> <|observation|>
<|start|> <|channel|> <|constrain|> <|message|> <|end|> <|return|> <|call|>
<|tool_calls_section_begin|> <|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|>
<|tool_calls_section_end|> <｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜>
<｜tool▁call▁end｜> <｜tool▁calls▁end｜> <｜User｜> <｜Assistant｜> <｜end▁of▁sentence｜>
""".split()  # noqa: SIM905
VOCABULARY = TOKENS + MARKERS

WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "days": {"enum": [1, 2]}},
    "required": ["city", "days"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "now", "description": "The <time>."}},
]
QUESTION = user("Weather?")
ARGUMENTS = '{"city": "Zürich }\\"", "days": 2}'
FIRST = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
SECOND = '{"name": "now", "arguments": {}}'
TAGGED = f"<tool_call>\n{FIRST}\n</tool_call>\n<tool_call>\n{SECOND}\n</tool_call>"
XML = (
    '<tool_call>\n<function=weather>\n<parameter=city>\nZürich }"\n</parameter>\n'
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=now>\n</function>\n</tool_call>"
)
GLM = (
    '<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Zürich }"</arg_value>\n'
    "<arg_key>days</arg_key>\n<arg_value>2</arg_value>\n</tool_call>\n<tool_call>now\n</tool_call>"
)
HARMONY = (
    "<|channel|>analysis<|message|>a < b<|end|><|start|>assistant"
    f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{ARGUMENTS}"
)
KIMI = (
    "<|tool_calls_section_begin|>"
    f"<|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{ARGUMENTS}"
    "<|tool_call_end|><|tool_call_begin|>functions.now:1<|tool_call_argument_begin|>{}"
    "<|tool_call_end|><|tool_calls_section_end|>"
)
DEEPSEEK_R1 = (
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n"
    f"```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n"
    "```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
)
DEEPSEEK_V31 = (
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>"
    "<｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
)
# These write what their families' templates do.
KIMI_TEMPLATE = (
    "{% if tools %}<|im_system|>tool_declare<|im_middle|>{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_{{ m.role }}|>{{ m.role }}<|im_middle|>"
    "{% if m.role == 'tool' %}## Return of {{ m.tool_call_id }}\n{% endif %}{{ m.content or '' }}"
    "{% if m.tool_calls %}<|tool_calls_section_begin|>{% for call in m.tool_calls %}"
    "<|tool_call_begin|>{{ call.id }}<|tool_call_argument_begin|>"
    "{{ call.function.arguments | tojson }}<|tool_call_end|>{% endfor %}"
    "<|tool_calls_section_end|>{% endif %}<|im_end|>{% endfor %}"
    "<|im_assistant|>assistant<|im_middle|>"
)
R1_TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'assistant' %}<｜Assistant｜>"
    "{% for call in m.tool_calls or [] %}<｜tool▁calls▁begin｜>```json{% endfor %}"
    "{{ m.content }}<｜end▁of▁sentence｜>"
    "{% else %}{{ '<｜User｜>' if m.role == 'user' }}{{ m.content }}{% endif %}{% endfor %}"
    "{% if messages[-1].role != 'tool' %}<｜Assistant｜><think>\n{% endif %}"
)
PHI_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% if m.tools %}<|tool|>{{ m.tools + '<|/tool|>' }}{% endif %}<|end|>{% endfor %}<|assistant|>"
)


@dataclass
class Family:
    template: str | None  # A public file, in place of `source`.
    reply: str
    reasoning: str | None = None
    calls: int = 2
    answer: str = ""  # What comes before a reply's text.
    source: str = CHAT_TEMPLATE
    history: list = field(default_factory=list)  # What Weft must add to a prompt with a call.


FAMILIES = {
    "no tools in the template": Family(None, TAGGED),
    "qwen2.5": Family("Qwen-Qwen2.5-7B-Instruct", TAGGED),
    "qwen3": Family("Qwen-Qwen3-0.6B", f"<think>\na < b </t\n</think>\n\n{TAGGED}", "a < b </t"),
    "qwen3-coder": Family("Qwen3-Coder", XML),
    "qwen3.5": Family("Qwen3.5-4B", f"Hmm.\n</think>\n\n{XML}", "Hmm.", answer="</think>\n\n"),
    "mistral": Family("mistralai-Mistral-Nemo-Instruct-2407", f"[TOOL_CALLS][{FIRST}, {SECOND}]"),
    "granite": Family("ibm-granite-granite-3.3-2B-Instruct", f"<|tool_call|>[{FIRST}, {SECOND}]"),
    "llama": Family(
        "meta-llama-Llama-3.3-70B-Instruct", FIRST.replace("arguments", "parameters"), calls=1
    ),
    "glm": Family("GLM-4.6", f"\n<think>Hmm.</think>\n{GLM}", "Hmm.", answer="\n"),
    "gpt-oss": Family(
        "openai-gpt-oss-120b", HARMONY, "a < b", calls=1, answer="<|channel|>final<|message|>"
    ),
    "kimi": Family(None, KIMI, source=KIMI_TEMPLATE),
    "deepseek-v3.1": Family("deepseek-ai-DeepSeek-V3.1", DEEPSEEK_V31),
    "deepseek-r1": Family(
        None,
        f"Hmm.\n</think>\n\n{DEEPSEEK_R1}",
        "Hmm.",
        answer="</think>\n\n",
        source=R1_TEMPLATE,
        history=[
            "### weather\nDescription: Looks\n",
            (
                "<｜Assistant｜><｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>"
                'weather\n```json\n{"city": "Bern"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>'
                "<｜end▁of▁sentence｜>"
            ),
        ],
    ),
    "phi-4-mini": Family(
        None,
        f"<|tool_call|>[{FIRST}, {SECOND}]<|/tool_call|>",
        source=PHI_TEMPLATE,
        history=[
            '<|tool|>[{"name":"weather","description":"Looks",',
            '<|tool_call|>[{"name":"weather","arguments":{"city":"Bern"}}]<|/tool_call|><|end|>',
        ],
    ),
    "gemma": Family(
        "google-gemma-2-2b-it",
        TAGGED,
        history=[
            "<start_of_turn>user\nThese functions are at your disposal",
            '<start_of_turn>model\n<tool_call>\n{"name":"weather"',
            "user\n<tool_response>\nSun in Bern\n</tool_response>\nAnd?<end_of_turn>",
        ],
    ),
}


@contextlib.contextmanager
def served(name, folder):
    """The family, with a `server` and a `client`."""
    family = replace(FAMILIES[name])
    if family.template:
        path = conformance_path(f"conformance/templates/{family.template}.jinja")
        family.source = path.read_text()
    model = TinyModel(layers=1, tokens=VOCABULARY, context=8192, template=family.source)
    with Processes(folder) as started:
        family.server = started.serve(model.write(folder / "model.gguf"), workers=1)
        family.client = rest.client_of(family.server)
        yield family


def scripted(text):
    """Fields that make the model write `text`, with a token for each marker and each other byte."""
    pieces = re.split("(" + "|".join(map(re.escape, MARKERS)) + ")", text)
    ids = [[VOCABULARY.index(p)] if p in MARKERS else byte_tokens(p.encode()) for p in pieces]
    return {"forced_token_ids": [*sum(ids, []), rest.END]}


def ask(family, **fields):
    fields = {"messages": QUESTION, "tools": TOOLS} | fields
    return both_ways(family.client.chat.completions.create, **fields).choices
