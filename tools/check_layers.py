#!/usr/bin/env python3
"""Checks that a folder includes only those below it, and that gRPC and CUDA stay in adapters."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_INCLUDE = {
    "base": set(),
    "proto": {"base"},
    "model": {"base"},
    "kernels": {"base"},
    "client": {"base", "proto"},
    "coordinator": {"base", "proto", "model"},
    "worker": {"base", "proto", "model", "kernels"},
}
FOLDERS = {*MAY_INCLUDE, "tools", "tests"}
SUFFIXES = (".h", ".cc", ".cu")
CUDA_HEADER = re.compile(r"(cuda|cublas|nccl)\w*\.h|kernels/cuda/runtime/launch\.h")
GRPC_HEADER = re.compile(r"grpc(pp)?/.*|.*\.grpc\.pb\.h|proto/rpc\.h")
GRPC_ADAPTER = re.compile(
    r"proto/rpc\..*|client/.*\.cc|coordinator/(api/.*|coordinator)\.cc|.*/grpc_calls\.h"
    r"|worker/(link/.*|measure/link_probe|weights/tensors_client|worker)\.cc"
)


def violations(root: Path) -> Iterator[str]:
    for folder, allowed in MAY_INCLUDE.items():
        for path in sorted(p for p in (root / folder).rglob("*") if p.suffix in SUFFIXES):
            name = path.relative_to(root).as_posix()
            for header in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE):
                # Generated headers are under weft/.
                owner = "proto" if header.startswith("weft/") else header.split("/")[0]
                if owner == ".." or owner in FOLDERS - allowed - {folder}:
                    yield f"{name}: {folder} may not include {header}"
                if GRPC_HEADER.fullmatch(header) and not GRPC_ADAPTER.fullmatch(name):
                    yield f"{name}: only gRPC adapters may include {header}"
                if CUDA_HEADER.fullmatch(header) and not name.startswith("kernels/cuda/"):
                    yield f"{name}: only kernels/cuda/ may include {header}"


if __name__ == "__main__":
    found = "\n".join(violations(Path(__file__).parents[1]))
    sys.exit(found or None)
