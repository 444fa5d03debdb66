"""examples/sharded_embeddings.py, as a user runs it."""

import subprocess
import sys

from support.manual import ROOT

EXAMPLE = ROOT / "examples" / "sharded_embeddings.py"


def test_two_clients_train_one_model_whose_shards_are_on_both_ps_tasks():
    # It exits with an error if the model predicts badly.
    output = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    for index in (0, 1):
        assert f"Client {index} took 400 steps" in output
        assert f"embeddings/users/part_{index} (1000, 8) is on /job:ps/task:{index}" in output
    assert "After 800 steps" in output
