#!/usr/bin/env python3
"""Checks that the CUDA kernels compiled to the intended instructions, and lists their registers.

usage: tools/check_machine_code.py build/kernels/cuda/libweft_cuda.a
"""

import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

HOPPER = "sm_90a"


class Instruction(NamedTuple):
    address: int
    conditional: bool
    opcode: str
    operands: str

    def is_a(self, *names: str) -> bool:
        return self.opcode.partition(".")[0] in names


@dataclass
class Kernel:
    name: str
    architecture: str
    usage: dict[str, int] = field(default_factory=dict)
    code: list[Instruction] = field(default_factory=list)

    def find(self, name: str) -> list[Instruction]:
        return [i for i in self.code if i.opcode.startswith(name) and i.is_a(name)]


class Family(NamedTuple):
    pattern: str
    needs: tuple[str, ...]
    hopper_only: bool = False


# Every architecture must have each of these, and only those that say so may use tensor cores.
FEW_TOKENS = Family(r"MultiplyFewTokens<", ("HMMA",))
FAMILIES = (
    FEW_TOKENS,
    Family(r"MultiplyTiles<.*portable", ("HMMA", "LDGSTS", "LDSM")),
    Family(r"MultiplyTiles<.*Hopper", ("HGMMA", "UBLKCP"), hopper_only=True),
    Family(r"Attend<.*portable", ("HMMA", "LDGSTS", "LDSM")),
    Family(r"Attend<.*Hopper, narrow", ("HMMA", "UBLKCP", "LDSM"), hopper_only=True),
    Family(r"Attend<.*Hopper, wide", ("HGMMA", "UBLKCP"), hopper_only=True),
    Family(r"AttendLatent<portable", ("HMMA", "LDGSTS", "LDSM")),
    Family(r"AttendLatent<Hopper", ("HMMA", "UBLKCP", "LDSM"), hopper_only=True),
    Family(r"AdvanceStates<", ("SHFL",)),
)
ENUMERATORS = {"Path": ("portable", "Hopper"), "Form": ("narrow", "wide")}


def disassemble(binary: Path) -> str:
    # pip installs the two programs here, and cuobjdump looks for nvdisasm on the PATH.
    programs = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13" / "bin"
    environment = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    command = ["cuobjdump", "--dump-resource-usage", "--dump-sass", str(binary)]
    listing = subprocess.check_output(command, env=environment, text=True)
    return subprocess.check_output(["c++filt"], input=listing, text=True)


def short_name(signature: str) -> str:
    name = re.sub(r"^void |(\w+|\(anonymous namespace\))::|\([^()]*\):?$", "", signature)
    for enumeration, values in ENUMERATORS.items():
        for number, value in enumerate(values):
            name = name.replace(f"({enumeration}){number}", value)
    return name.replace(" >", ">")


def parse(listing: str) -> list[Kernel]:
    kernels: dict[tuple[str, str], Kernel] = {}
    architecture, kernel = "", Kernel("", "")
    instruction = re.compile(r"\s+/\*([0-9a-f]+)\*/\s+(@\S+ )?([\w.]+) ?(.*?) ?;")
    for line in listing.splitlines():
        if found := instruction.match(line):
            kernel.code.append(Instruction(int(found[1], 16), bool(found[2]), found[3], found[4]))
        elif line.startswith("arch = "):
            architecture = line.removeprefix("arch = ")
        elif found := re.match(r"\s+Function (?:: )?(.*?):?$", line):
            new = Kernel(short_name(found[1]), architecture)
            kernel = kernels.setdefault((found[1], architecture), new)
        elif line.lstrip().startswith("REG:"):
            kernel.usage = {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", line)}
    return list(kernels.values())


def registers(operand: str, count: int = 1) -> frozenset[int]:
    return frozenset(
        int(first) + i for first in re.findall(r"\bR(\d+)", operand) for i in range(count)
    )


def written_registers(instruction: Instruction) -> frozenset[int]:
    destination = re.match(r"(U?P\w+, )?(R\d+),", instruction.operands)
    wide = re.search(r"\.64|\.WIDE|CS2R$", instruction.opcode)
    count = 4 if re.search(r"\.128|LDSM.*\.4", instruction.opcode) else 2 if wide else 1
    return registers(destination[2], count) if destination else frozenset()


def successors(instruction: Instruction) -> Iterator[int]:
    if instruction.is_a("BRA"):
        yield int(instruction.operands.split()[-1], 16)
    jumps = instruction.is_a("BRA", "EXIT", "RET") and not re.search(
        r"P\d|UR\d", instruction.operands
    )
    if instruction.conditional or not jumps:
        yield instruction.address + 16


def overwrites_in_flight(kernel: Kernel) -> Instruction | None:
    """One that writes a register which, on some path, an HGMMA may still be using.

    The emulator cannot see this: it depends on which values share a register.
    """
    at = {instruction.address: instruction for instruction in kernel.code}
    nothing: frozenset[int] = frozenset()
    # An address, and the registers of each group in flight there. The last group is still open.
    start: tuple[int, tuple[frozenset[int], ...]] = (0, (nothing,))
    seen, pending = {start}, [start]
    while pending:
        address, groups = pending.pop()
        instruction = at[address]
        operands = instruction.operands.split(", ")
        if instruction.is_a("HGMMA"):
            sums = int(instruction.opcode.split("x")[1]) // 2
            used = groups[-1] | registers(operands[0], sums) | registers(operands[1], 4)
            # The hardware counts no more than seven closed groups.
            groups = (*groups[-7:-1], used, nothing) if "gsb0" in operands else (*groups[:-1], used)
        elif instruction.opcode.startswith("WARPGROUP.DEPBAR"):
            groups = groups[-1 - int(operands[1], 16) :]
        elif any(group and group & written_registers(instruction) for group in groups):
            return instruction
        states = {(following, groups) for following in successors(instruction) if following in at}
        pending += states - seen
        seen |= states
    return None


def is_serialized(kernel: Kernel) -> bool:
    """When ptxas gives up on a pipeline, it makes each HGMMA a group, which it waits for."""
    return all("gsb0" in instruction.operands for instruction in kernel.find("HGMMA"))


def loads_weights_before_waiting(kernel: Kernel) -> bool:
    start = kernel.code[: kernel.code.index(kernel.find("HMMA")[0])]
    loads = [i.address for i in start if i.is_a("LDG") and ".NA" in i.opcode]
    return bool(loads) and any(i.is_a("ACQBULK") and i.address > loads[-1] for i in start)


def faults_of(kernel: Kernel) -> Iterator[str]:
    family = next((f for f in FAMILIES if re.match(f.pattern, kernel.name)), Family("", ()))
    if family.hopper_only and kernel.architecture != HOPPER:
        return
    if kernel.usage["STACK"] or kernel.usage["LOCAL"] or kernel.find("LDL") or kernel.find("STL"):
        yield f"uses local memory, with a stack of {kernel.usage['STACK']} bytes"
    missing = [name for name in family.needs if not kernel.find(name)]
    yield from (f"has no {name}" for name in missing)
    for name in ("HMMA", "HGMMA"):
        if name not in family.needs and kernel.find(name):
            yield f"should have no {name}"
    if kernel.architecture != HOPPER:
        return
    if not kernel.find("ACQBULK"):
        yield "never waits for the previous kernel"
    if any(".CONSTANT" in load.opcode for load in kernel.find("LDG")):
        yield "has a non-coherent load, which may move above the wait for the previous kernel"
    if family is FEW_TOKENS and not missing and not loads_weights_before_waiting(kernel):
        yield "waits for the previous kernel before it has requested its weights"
    if kernel.find("HGMMA"):
        if is_serialized(kernel):
            yield "waits for each HGMMA before the next"
        if culprit := overwrites_in_flight(kernel):
            yield f"writes a register that an HGMMA is using, at {culprit.address:#x}"


def faults(kernels: list[Kernel]) -> Iterator[str]:
    if not kernels:
        yield "there is no machine code"
    for architecture in sorted({kernel.architecture for kernel in kernels}):
        names = [kernel.name for kernel in kernels if kernel.architecture == architecture]
        for family in FAMILIES:
            expected = architecture == HOPPER or not family.hopper_only
            if expected and not any(re.match(family.pattern, name) for name in names):
                yield f"{architecture}: no kernel matches {family.pattern}"
    for kernel in kernels:
        yield from (f"{kernel.architecture}: {kernel.name} {fault}" for fault in faults_of(kernel))


def register_table(kernels: list[Kernel]) -> Iterator[str]:
    architectures = sorted({kernel.architecture for kernel in kernels})
    counts = {(kernel.name, kernel.architecture): kernel.usage["REG"] for kernel in kernels}
    yield f"{'Registers':56}" + "".join(f"{name:>8}" for name in architectures)
    for name in sorted({kernel.name for kernel in kernels}):
        yield f"{name:56}" + "".join(f"{counts.get((name, a), ''):8}" for a in architectures)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    compiled = parse(disassemble(Path(sys.argv[1])))
    print(*register_table(compiled), sep="\n")
    sys.exit("\n".join(faults(compiled)) or None)
