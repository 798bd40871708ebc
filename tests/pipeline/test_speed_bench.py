"""The parts of `make bench` that drive the real stage and engine, on the smoke project."""

import json
import subprocess

from support import ROOT, environment

MEASURE = """
import json, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
import arena, efficiency, race
from vlrepro.config.params import read_params
from vlrepro.families.text_to_image.settings import Params

ring = arena.Arena(Path.cwd(), "test")
(point,) = race.race(ring, ring.ours(), first=0, cap=0)[0].points
ring.params = read_params(Params)
print(json.dumps([point.examples, *(efficiency.phases(ring, "base") for _ in range(2))]))
"""


def test_a_race_stops_at_its_cap_and_every_measurement_trains_afresh(copy):
    command = ["python", "-c", MEASURE, ROOT / "benchmarks/speed"]
    output = subprocess.check_output(command, cwd=copy, env=environment())
    examples, *measurements = json.loads(output.splitlines()[-1])
    assert examples == 128
    for shares in measurements:
        phases = ("passes", "optimizer", "loading", "logging", "validation", "checkpoints")
        assert min(shares[phase] for phase in phases) > 0
