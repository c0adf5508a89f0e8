"""tools/gpu_check.sh: its own logic over stand-in programs, and some real parts emulated."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.program import BUILD, SOURCE

SCRIPT = SOURCE / "tools" / "gpu_check.sh"
TESTS = "tests/kernels/cuda/cuda_device_test"
BENCHMARK = "tests/kernels/cuda/benchmark/cuda_benchmark"


class Programs:
    """A folder of shell scripts in the programs' places."""

    def __init__(self, folder):
        self.folder = folder
        self.add(BENCHMARK, "echo Card")

    def add(self, name, body):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/usr/bin/env bash\n{body}\n")
        path.chmod(0o755)

    def check(self, *arguments):
        return check(self.folder, "--programs", self.folder, *arguments)


def check(out, *arguments, script=SCRIPT):
    """The status, the table as a dictionary, and the standard error."""
    environment = {**os.environ, "OUT": str(out), "PATH": f"{out}:{os.environ['PATH']}"}
    result = subprocess.run(
        [script, *arguments], env=environment, capture_output=True, text=True, timeout=600
    )
    rows = [re.split(" {2,}", line) for line in result.stdout.splitlines()]
    return result.returncode, {row[0]: row[1:] for row in rows}, result.stderr


@pytest.fixture
def programs(tmp_path):
    return Programs(tmp_path)


def test_the_limits_add_up_to_less_than_eight_minutes():
    limits = re.findall(r'^  "[\w-]+ +(\d+) ', (SOURCE / "tools/gpu_parts.sh").read_text(), re.M)
    preamble = re.findall(r"timeout (\d+) ", SCRIPT.read_text())
    assert len(limits) > 10
    assert sum(map(int, limits + preamble)) < 480


def test_passing_parts_and_their_figures_make_one_table(programs):
    programs.add(TESTS, 'echo "[  PASSED  ] 12 tests."; echo "[  SKIPPED ] 1 test, listed below:"')
    programs.add(BENCHMARK, r'[[ $1 == gpus ]] && echo Card || printf "A layer, us\t57\t75\n"')
    programs.add("weft", """echo '[{"test": "tg128", "tokens_per_second": 501.5, "stddev": 1}]'""")
    status, table, _ = programs.check("kernels", "bench-products", "bench-q4_0")
    assert status == 0
    assert re.fullmatch(r"passed in \d+ s: 12 tests, 1 skipped", table["kernels"][0])
    assert table["A layer, us"] == ["57", "75"]
    assert table["7b Q4_0 tg128, tokens/s"] == ["501", "520"]
    assert "12 tests." in (programs.folder / "gpu_check.log").read_text()
    assert "A layer" in (programs.folder / "gpu_check.txt").read_text()


def test_a_failure_or_a_hang_stops_nothing_else_and_leaves_no_process(programs):
    survivor = programs.folder / "survivor"
    programs.add(
        TESTS,
        f"""case $1 in
          *=Backend*) echo "[  PASSED  ] 1 test." ;;
          *-Primitives*) trap '' TERM; echo $$ >{survivor}; exec sleep 100 ;;
          *) echo "[  PASSED  ] 3 tests."; echo "the reason"; exit 1 ;;
        esac""",
    )
    status, table, errors = programs.check(
        "--limit", "2", "primitives", "kernels", "models", "nccl-links"
    )
    assert status == 1
    assert table["primitives"] == ["FAILED with status 1"]
    assert "the reason" in errors
    assert table["kernels"] == ["FAILED: not done in 2 s"]
    assert table["models"][0].startswith("passed")
    assert table["nccl-links"][0].startswith("NOT RUN")
    command_line = Path(f"/proc/{survivor.read_text().strip()}/cmdline")
    deadline = time.monotonic() + 10
    while subprocess.run(["cat", command_line], capture_output=True).stdout:
        assert time.monotonic() < deadline


def test_a_missing_program_or_an_empty_filter_is_not_a_pass(programs):
    programs.add(TESTS, 'echo "[  PASSED  ] 0 tests."')
    status, table, _ = programs.check("models", "split-grpc")
    assert status == 3
    assert table["models"] == ["NOT RUN: no test ran"]
    assert table["split-grpc"] == [f"NOT RUN: there is no {programs.folder}/weft"]


def test_a_sanitizer_error_fails_tests_that_pass(programs):
    programs.add(TESTS, "true")
    programs.add("compute-sanitizer", 'echo "[  PASSED  ] 2 tests."; [[ $2 == memcheck ]]')
    status, table, _ = programs.check("memcheck", "racecheck")
    assert status == 1
    assert table["memcheck"][0].startswith("passed")
    assert table["racecheck"] == ["FAILED with status 1"]


def test_a_split_that_answers_differently_fails(programs):
    programs.add("tests/tools/write_random_model", "true")
    programs.add(
        "weft",
        """case $1 in
          serve) trap 'exit 0' TERM; echo "$*" >$OUT/served; echo 127.0.0.1:1 >"${@: -1}"
                 while true; do sleep 0.05; done ;;
          status) echo STATE_SERVING ;;
          *) cat $OUT/served ;;
        esac""",
    )
    status, table, _ = programs.check("split-grpc", "experts-grpc", "experts-host")
    assert status == 1
    assert "3 workers answer differently from one" in table["split-grpc"][0]
    assert "2 workers answer differently from one" in table["experts-grpc"][0]
    assert "experts on the host answer differently" in table["experts-host"][0]


def test_a_rate_without_the_hopper_kernels_is_a_failure(programs):
    rate = """echo '[{"test": "tg128", "tokens_per_second": 501.5, "stddev": 1}]'"""
    programs.add("weft", f"echo 'cuda:0 is Card: Hopper matmul, Hopper attention' >&2; {rate}")
    assert programs.check("bench-q4_0")[1]["bench-q4_0"][0].endswith("matmul, Hopper attention")
    programs.add("weft", f"echo 'so the portable one takes its place' >&2; {rate}")
    status, table, _ = programs.check("bench-q4_0")
    assert status == 1
    assert "rejected a Hopper kernel" in table["bench-q4_0"][0]


def test_refusals_say_why(programs):
    programs.add(BENCHMARK, "echo no NVIDIA driver is installed >&2; exit 1")
    for arguments, reason in [
        ([], "no GPU can be checked: no NVIDIA driver is installed"),
        (["kernel"], "'kernel' is not --emulated, --programs, --limit or a part: primitives"),
        (["--limit"], "--limit needs whole seconds"),
    ]:
        status, table, errors = programs.check(*arguments)
        assert (status, table) == (2, {})
        assert reason in errors


def test_a_bundle_of_other_sources_is_refused(tmp_path):
    shutil.copytree(SOURCE / "tools", tmp_path / "tools")
    bundle = Programs(tmp_path / "build-gpu-bundle").folder
    sums = subprocess.check_output(["sha256sum", "tools/weft/main.cc"], cwd=tmp_path)
    (bundle / "sources.sha256").write_bytes(sums)
    script = tmp_path / "tools" / SCRIPT.name
    assert check(tmp_path, "bench-sampling", script=script)[0] == 0
    (tmp_path / "tools/weft/main.cc").write_text("")
    status, _, errors = check(tmp_path, "bench-sampling", script=script)
    assert status == 2
    assert "made from other sources" in errors


@pytest.mark.unsanitized
def test_the_split_and_the_benchmarks_run_emulated(tmp_path):
    parts = ["split-nccl", "experts-nccl", "experts-host", "bench-q4_k_m"]
    sections = ("products", "experts", "attention", "mixers", "sampling")
    parts += [f"bench-{section}" for section in sections]
    status, table, errors = check(
        tmp_path, "--emulated", "--programs", BUILD, "--limit", "300", *parts
    )
    assert status == 0, errors
    figures = [row[0] for name, row in table.items() if name not in ["GPU", *parts]]
    assert len(figures) > len(parts)
    assert all(figure.startswith("emulated, means nothing") for figure in figures)
