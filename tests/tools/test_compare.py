"""tools/compare, on stand-ins with known speeds and on Weft itself."""

import os
import shutil
import subprocess
import sys

from tests.support.program import SOURCE, WEFT


def compare(*arguments, checkout=SOURCE, **options):
    command = [sys.executable, checkout / "tools/compare", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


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


def test_two_commits_are_each_built_once(tmp_path):
    checkout = tmp_path / "checkout"
    (checkout / "tools").mkdir(parents=True)
    for name in ("tools/compare", "CMakePresets.json"):
        shutil.copy(SOURCE / name, checkout / name)
    (checkout / "CMakeLists.txt").write_text(
        "project(stand_in NONE)\nadd_custom_target(weft cp ../program weft)\n"
    )
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init"], check=True)
    for rate in (100, 150):
        (checkout / "program").write_text(f"#!/bin/sh\necho '[{{\"tokens_per_second\": {rate}}}]'")
        (checkout / "program").chmod(0o755)
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-m", str(rate)], check=True)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    for builds in (2, 0):
        result = compare("HEAD", "HEAD~1", "-m", "x", checkout=checkout, env=environment)
        assert result.stderr.count("building") == builds, result.stderr
        assert result.stdout.splitlines()[1].split()[:4] == ["pp512", "150.0", "100.0", "1.500"]


def test_weft_beside_itself(tiny):
    flags = ("-m", tiny, "--tests", "pp16,tg4@64", "--rounds", 2)
    rows = compare(WEFT, f"{WEFT} --instruction-set portable", *flags).stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["pp16", "tg4@64"]
    assert "no instruction set" in compare(WEFT, f"{WEFT} --instruction-set mmx", *flags).stderr
    assert "neither a program nor a commit" in compare(WEFT, "nothing", *flags).stderr
