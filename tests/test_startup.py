import subprocess
import sys

from support import environment

STAGE = """
import gc
usual = gc.get_threshold()
import vlrepro.sign.stages
from vlrepro.stopping import run_stage
print(gc.get_threshold() == usual)
run_stage(lambda: print(gc.get_threshold() == usual, gc.get_freeze_count() > 0))
"""


def test_only_a_stages_imports_are_spared_the_garbage_collector():
    output = subprocess.check_output([sys.executable, "-c", STAGE], env=environment(), text=True)
    assert output.split() == ["False", "True", "True"]
