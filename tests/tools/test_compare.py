"""tools/compare, on stand-ins with known speeds and on Weft itself."""

import subprocess
import sys

from tests.support.program import SOURCE, WEFT


def compare(*arguments):
    command = [sys.executable, SOURCE / "tools/compare", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def peer(folder, name, rates):
    """It prints its next rate as `llama-bench` would, and logs the call."""
    (folder / f"{name}.rates").write_text("".join(f"{rate}\n" for rate in rates))
    program = folder / name
    program.write_text(
        f'#!/bin/sh\necho "{name} $*" >>"{folder}/calls"\n'
        'echo "[{\\"avg_ts\\": $(head -n 1 "$0.rates")}]"\nsed -i 1d "$0.rates"\n'
    )
    program.chmod(0o755)
    return program


def test_the_ratio_and_its_interval(tmp_path):
    first, second = peer(tmp_path, "a", [110, 240, 130]), peer(tmp_path, "b", [100, 200, 100])
    result = compare(f"{first} -fa 1", second, "-m", "x y", "--tests", "pp9", "--rounds", 3)
    row = " ".join(result.stdout.splitlines()[1].split())
    assert row == "pp9 130.0 100.0 1.197 (0.972 to 1.474) 3"
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [call[0] for call in calls] == list("abbaab")
    assert calls[0].startswith("a -m x y -r 1 -fa 1 ") and calls[0].endswith("-p 9 -n 0 -o json")


def test_it_goes_on_until_the_target_is_decided(tmp_path):
    for target, verdict in [(1.1, "4 met"), (1.3, "4 missed"), (1.2, "8 undecided")]:
        sides = peer(tmp_path, "a", [115, 125] * 4), peer(tmp_path, "b", [100] * 8)
        flags = ("--tests", "tg1", "--rounds", 2, "--most-rounds", 8, "--target", target)
        assert compare(*sides, "-m", "x", *flags).stdout.split()[-2:] == verdict.split()


def test_weft_beside_itself(tiny):
    flags = ("-m", tiny, "--tests", "pp16,tg4@64", "--rounds", 2)
    rows = compare(WEFT, f"{WEFT} --instruction-set portable", *flags).stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["pp16", "tg4@64"]
    assert "no instruction set" in compare(WEFT, f"{WEFT} --instruction-set mmx", *flags).stderr
    assert "neither a program nor a commit" in compare(WEFT, "nothing", *flags).stderr
