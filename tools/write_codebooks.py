#!/usr/bin/env python3
"""Prints the codebooks of GGUF's tensor types as a C++ header, from the `gguf` package.

usage: tools/write_codebooks.py >kernels/quant/codebooks.h
"""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from gguf import quants

GRIDS: dict[str, Any] = {
    "Iq1Grid": quants.IQ1_S,
    "Iq2XxsGrid": quants.IQ2_XXS,
    "Iq2XsGrid": quants.IQ2_XS,
    "Iq2SGrid": quants.IQ2_S,
    "Iq3XxsGrid": quants.IQ3_XXS,
    "Iq3SGrid": quants.IQ3_S,
}
START = """\
// The constants of the types that have codebooks. tools/write_codebooks.py writes this file from
// the `gguf` Python package (MIT licence, copyright the ggml authors).
//
// A grid's entry stands for kWidth of its kValues. It has a code of 16 / kWidth bits for each, the
// first in the lowest bits.
#pragma once

#include <array>
#include <cstdint>

// clang-format off
namespace weft::quant {
"""
END = """\
}  // namespace weft::quant
// clang-format on"""


def array(prefix: str, element: str, name: str, items: Sequence[object]) -> str:
    indent = " " * (len(prefix) - len(prefix.lstrip()) + 4)
    lines = textwrap.wrap(", ".join(map(str, items)), 97 - len(indent))
    body = "\n".join(indent + line for line in lines)
    return f"{prefix} constexpr std::array<{element}, {len(items)}> {name} = {{\n{body}}};"


def entry(codes: Sequence[int]) -> str:
    return f"0x{sum(code << (16 // len(codes) * i) for i, code in enumerate(codes)):04X}"


def header() -> Iterator[str]:
    yield START
    yield array("inline", "int8_t", "kIq4Levels", quants.IQ4_NL.kvalues) + "\n"
    yield array("inline", "int8_t", "kMxfp4Levels", quants.MXFP4.kvalues) + "\n"
    for name, kind in GRIDS.items():
        kind.init_grid()
        values, width = kind.grid_map, kind.grid_shape[1]
        rows = kind.grid.reshape(-1, width).tolist()
        entries = [entry([values.index(value) for value in row]) for row in rows]
        yield f"struct {name} {{"
        yield f"  static constexpr int kWidth = {width};"
        yield array("  static", "int8_t", "kValues", values)
        yield array("  static", "uint16_t", "kEntries", entries)
        yield "};\n"
    yield END


if __name__ == "__main__":
    print(*header(), sep="\n")
