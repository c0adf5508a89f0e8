"""Streams a reply, and then lists the best three beams. Needs `pip install grpcio grpcio-tools`.

usage: python examples/grpc_client.py [HOST:PORT]
"""

import sys
from pathlib import Path

import grpc

sys.path.append(str(Path(__file__).parents[1] / "proto"))
messages, services = grpc.protos_and_services("weft/v1/inference.proto")

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7070"
weft = services.InferenceStub(grpc.insecure_channel(address))

chat = {"messages": [{"role": "user", "content": "Name three rivers."}]}
for part in weft.GenerateStream(messages.GenerateRequest(chat=chat, max_tokens=64)):
    print(part.choices[0].text, end="", flush=True)
print()

request = messages.GenerateRequest(text="The longest river is", beam_width=5, n=3, max_tokens=12)
for beam in weft.Generate(request).choices:
    print(f"{beam.score:.3f} {beam.text!r}")
