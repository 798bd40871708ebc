import subprocess
import sys

from support import environment

STAGE = """
import gc
from vlrepro.engine.startup import after_imports, before_imports
usual = gc.get_threshold()
before_imports()
print(gc.get_threshold() == usual)
after_imports()
print(gc.get_threshold() == usual, gc.get_freeze_count() > 0)
"""


def test_only_a_stages_imports_are_spared_the_garbage_collector():
    output = subprocess.check_output(
        [sys.executable, "-c", STAGE], env=environment(is_cold=True), text=True
    )
    assert output.split() == ["False", "True", "True"]
