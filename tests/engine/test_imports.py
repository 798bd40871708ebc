import subprocess
import sys

from support import environment

STEP = """
import sys, torch, types
from vlrepro.engine.optimizers import Optimizers
network = torch.nn.Linear(2, 2)
values = dict(learning_rate=1, weight_decay=0, optimizer="muon", adam_beta2=0.9, adam_epsilon=1)
optimizers = Optimizers(network, types.SimpleNamespace(**values))
network(torch.ones(2)).sum().backward()
optimizers.step(0.1)
optimizers.load_state_dict(optimizers.state_dict())
print("torch._dynamo" in sys.modules)
"""


def test_an_optimiser_does_without_the_compilers_import():
    command = [sys.executable, "-c", STEP]
    assert subprocess.check_output(command, env=environment(is_cold=True), text=True) == "False\n"
