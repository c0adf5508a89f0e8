import pytest

from tests.support.program import BUILD
from tools.check_machine_code import disassemble, faults, parse, register_table

LIBRARY = BUILD / "kernels" / "cuda" / "libweft_cuda.a"

WGMMA_LOOP = """ACQBULK; UBLKCP.S.G [UR8], [UR4], UR6; LDS.128 R40, [R2];
    HGMMA.64x32x16.F32 R24, R40, gdesc[UR4], R24;
    HGMMA.64x32x16.F32 R24, R40, gdesc[UR8], R24, gsb0;
    WARPGROUP.DEPBAR.LE gsb0, 0x0; @P0 BRA 0x20; EXIT"""
MMA_LOOP = "ACQBULK; LDGSTS.E.128 [R1], [R2.64]; LDSM.16.M88.4 R4, [R1]; HMMA.16816.F32 R8, R4, R6"
GOOD = {
    "MultiplyFewTokens<Q4_0, 1>": "LDG.E.NA.128 R4, [R2.64]; ACQBULK; HMMA.16816.F32 R8, R4, R6",
    "MultiplyTiles<Q4_0, (Path)0, 32>": MMA_LOOP,
    "MultiplyTiles<Q4_0, (Path)1, 32>": WGMMA_LOOP,
    "Attend<Tiling<(Path)0, (Form)1, 64> >": MMA_LOOP,
    "Attend<Tiling<(Path)1, (Form)0, 64> >": MMA_LOOP.replace("LDGSTS", "UBLKCP"),
    "Attend<Tiling<(Path)1, (Form)1, 64> >": WGMMA_LOOP,
    "AttendLatent<(Path)0, 512, false>": MMA_LOOP,
    "AttendLatent<(Path)1, 512, false>": MMA_LOOP.replace("LDGSTS", "UBLKCP"),
    "AdvanceStates<128>": "ACQBULK; SHFL.BFLY PT, R4, R5, 0x1, 0x1f",
}


def listing_of(kernels):
    lines = ["arch = sm_90a"]
    for name, code in kernels.items():
        signature = f"void weft::cuda::(anonymous namespace)::{name}(weft::cuda::Arguments)"
        lines += [
            f" Function {signature}:",
            "  REG:32 STACK:0 LOCAL:0",
            f"\tFunction : {signature}",
        ]
        lines += [f"  /*{16 * i:04x}*/  {text.strip()} ;" for i, text in enumerate(code.split(";"))]
    return "\n".join(lines)


@pytest.mark.unsanitized
@pytest.mark.skipif(not LIBRARY.exists(), reason="this build has no CUDA")
def test_the_kernels_compiled_as_intended():
    kernels = parse(disassemble(LIBRARY))
    print(*register_table(kernels), sep="\n")
    assert list(faults(kernels)) == []


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("STACK:0", "STACK:8", "uses local memory, with a stack of 8 bytes"),
        ("LDS.128", "LDL.128", "uses local memory"),
        ("UBLKCP", "LDGSTS", "MultiplyTiles<Q4_0, Hopper, 32> has no UBLKCP"),
        ("LDSM", "LDS", "Attend<Tiling<portable, wide, 64>> has no LDSM"),
        ("EXIT", "HMMA.16816.F32 R8, R4, R6", "should have no HMMA"),
        ("ACQBULK", "NOP", "never waits for the previous kernel"),
        ("LDG.E.NA.128", "LDG.E.NA.128.CONSTANT", "has a non-coherent load"),
        ("/*0000*/  LDG", "/*0018*/  LDG", "before it has requested its weights"),
        ("gdesc[UR4], R24", "gdesc[UR4], R24, gsb0", "waits for each HGMMA before the next"),
        ("gsb0, 0x0", "gsb0, 0x1", "writes a register that an HGMMA is using, at 0x20"),
        ("MultiplyFewTokens", "Renamed", "no kernel matches MultiplyFewTokens"),
        ("Function", "Nothing", "there is no machine code"),
    ],
)
def test_each_fault_is_found(old, new, fault):
    listing = listing_of(GOOD)
    assert list(faults(parse(listing))) == []
    assert fault in "\n".join(faults(parse(listing.replace(old, new))))
