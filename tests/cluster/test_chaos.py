"""A short run of chaos.py."""

import pytest

from tests.cluster import chaos


@pytest.mark.parametrize(("split", "gpus"), [("layers", 0), ("experts", 0), ("layers", 4)])
def test_every_stream_equals_its_undisturbed_run(tmp_path, monkeypatch, split, gpus):
    monkeypatch.setenv("WEFT_EMULATED_GPUS", str(gpus))
    tally = chaos.wreak(tmp_path, split, faults=8, seed=2, gpus=gpus > 0)
    assert tally["epochs"] > 3
    assert tally["streams"] >= chaos.CLIENTS
