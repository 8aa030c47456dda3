"""Runs random trials for some minutes: `scripts/test-differential MINUTES [FIRST SEED]`. Half are on hardened rows."""

import itertools
import random
import sys
import time
from collections import Counter

from .shapes import METRICS, SHAPES, suits
from .trial import try_shape

deadline = time.monotonic() + 60 * float(sys.argv[1])
pairs = [(case, name) for case in METRICS for name, shape in SHAPES.items() if suits(case, shape)]
tried = Counter()
for count, seed in enumerate(itertools.count(int(sys.argv[2]) if len(sys.argv) > 2 else int(time.time()))):
    if time.monotonic() > deadline:
        print(f"{count:,} trials found nothing. Trials by method: {dict(tried.most_common())}")
        break
    trial = (*random.Random(seed).choice(pairs), seed, seed % 2 == 1)
    try:
        tried.update(try_shape(*trial))
    except Exception:
        print(f"Failed: tests.differential.trial.try_shape{trial}", file=sys.stderr)
        raise
