"""examples/rank_sentences.py, as a user runs it."""

import subprocess
import sys

from support.manual import ROOT

EXAMPLE = ROOT / "examples" / "rank_sentences.py"


def test_meaning_ranks_above_shared_words():
    query = "How do I make my program run faster?"
    ranked = [
        query,
        "Profile the code, then optimise the slowest functions.",
        "How do I make my bread rise?",
        "The cat slept on the warm windowsill all afternoon.",
    ]
    printed = subprocess.check_output([sys.executable, EXAMPLE, query, *ranked[::-1]], text=True)
    scores, sentences = zip(*(x.split(None, 1) for x in printed.splitlines()[1:]), strict=True)
    assert list(sentences) == ranked
    assert float(scores[0]) == 1 and float(scores[1]) > 0.5 and abs(float(scores[-1])) < 0.1
