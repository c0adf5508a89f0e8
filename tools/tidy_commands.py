#!/usr/bin/env python3
"""Cuts a build's compilation database down to what clang-tidy should read.

usage: tools/tidy_commands.py <compile_commands.json >OTHER/compile_commands.json

Generated code goes, and so do the second and third builds of the CUDA sources: they are read as the
emulator compiles them, because clang-tidy cannot parse the toolkit's headers. The CPU's kernels
are read once for each instruction set.
"""

import json
import re
import sys

SKIPPED_TARGET = re.compile(
    r"/(weft_messages|weft_services|weft_cuda|cuda_device_test|cuda_benchmark|\w+_asan\w*)\.dir/"
)
INSTRUCTION_SET = re.compile(r"-DWEFT_ISA=(\w+)")


def main() -> None:
    entries = {
        (entry["file"], *INSTRUCTION_SET.findall(entry["command"])): entry
        for entry in json.load(sys.stdin)
        if not SKIPPED_TARGET.search(entry["command"]) and not entry["file"].endswith(".cu")
    }
    json.dump(list(entries.values()), sys.stdout, indent=1)


if __name__ == "__main__":
    main()
