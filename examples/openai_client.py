"""Streams a reply, gets one as JSON, and lets the model call a tool. Needs `pip install openai`.

usage: python examples/openai_client.py [HOST:PORT]
"""

import sys

from openai import OpenAI

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8080"
weft = OpenAI(base_url=f"http://{address}/v1", api_key="unused")
model = weft.models.list().data[0].id

for chunk in weft.chat.completions.create(
    model=model,
    messages=[{"role": "user", "content": "Name three rivers."}],
    max_completion_tokens=64,
    stream=True,
):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()

city: dict[str, object] = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 30}},
    "required": ["city"],
}
reply = weft.chat.completions.create(
    model=model,
    messages=[{"role": "user", "content": "Which city is the capital of France? Answer in JSON."}],
    response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": city}},
)
print(reply.choices[0].message.content)

reply = weft.chat.completions.create(
    model=model,
    messages=[{"role": "user", "content": "What is the weather in Paris?"}],
    tools=[{"type": "function", "function": {"name": "get_weather", "parameters": city}}],
    tool_choice={"type": "function", "function": {"name": "get_weather"}},
)
for call in reply.choices[0].message.tool_calls or []:
    print(call.to_json(indent=None))
