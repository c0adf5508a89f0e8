"""Every instruction set gives the bits of the portable kernels, which the C++ tests check."""

import shutil
import subprocess
from collections import defaultdict

import pytest

from tests.support.program import BUILD

FOLDER = BUILD / "tests/kernels/sets"


def digests(*command):
    """Of each kernel, for each set."""
    sets = defaultdict(dict)
    for line in subprocess.check_output(command, text=True).splitlines():
        name, kernel, digest = line.split()
        sets[name][kernel] = digest
    return dict(sets)


@pytest.fixture(scope="module")
def here():
    return digests(FOLDER / "kernel_digests")


def test_the_sets_of_this_processor(here):
    assert len(set(here["portable"].values())) == len(here["portable"]) > 15
    assert here == dict.fromkeys(here, here["portable"])


def test_avx512_through_simde(here):
    if "simulated-avx512" not in here:
        pytest.skip("built without SIMDe")
    assert here["simulated-avx512"] == here["portable"]


@pytest.mark.parametrize(
    ("processor", "sets"), [("neoverse-n1", ["neon", "portable"]), ("cortex-a72", ["portable"])]
)
def test_arm_under_qemu(here, processor, sets):
    program = FOLDER / "kernel_digests_arm"
    if not (program.exists() and shutil.which("qemu-aarch64")):
        pytest.skip("needs a cross-compiler and QEMU")
    expected = dict.fromkeys(sets, here["portable"])
    assert digests("qemu-aarch64", "-cpu", processor, program) == expected


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("processor", "sets"), [("Haswell", ["avx2", "portable"]), ("Nehalem", ["portable"])]
)
def test_older_processors_get_only_what_they_can_run(here, processor, sets):
    if "avx2" not in here or not shutil.which("qemu-x86_64"):
        pytest.skip("needs x86-64 and QEMU")
    found = digests("qemu-x86_64", "-cpu", processor, FOLDER / "kernel_digests")
    found.pop("simulated-avx512", None)
    assert found == dict.fromkeys(sets, here["portable"])
