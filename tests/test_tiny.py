import numpy as np
import pytest

from vlrepro.doctor.tiny import (
    run_stage,
    stage_calls,
    tiny_families,
    tiny_preset,
    write_tiny_params,
)
from vlrepro.families.registry import find_family
from vlrepro.io.layout import ENCODED
from vlrepro.pipeline.family import value_at
from vlrepro.project.presets import preset_params


@pytest.mark.parametrize("family", tiny_families(), ids=lambda family: family.full_name)
def test_a_tiny_preset_names_nothing_to_fetch(family):
    params = preset_params(family, tiny_preset(family), [])
    named = {value_at(params, key) for stage in family.expanded(params) for key in stage.weights}
    assert params.data.source.startswith("generated-")
    assert all(name.startswith("random:") or name == "stand-in" for name in filter(None, named))


@pytest.mark.slow
def test_the_latent_preset_trains_on_a_wide_a_tall_and_a_square_bucket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    family = find_family("text-to-image/latent")
    write_tiny_params(family)
    for call in stage_calls(family):
        if call.stage.group in ("link", "download", "preprocess", "encode"):
            run_stage(call)
    (shapes,) = ENCODED.rglob("train-shapes.npy")
    assert np.unique(np.load(shapes), axis=0).tolist() == [[4, 16], [8, 8], [16, 4]]
