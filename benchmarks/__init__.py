"""The published benchmark. `scripts/benchmark` runs it, and docs/speed.md has its figures and method.

- rows.py declares every row. Adding a row takes one line there.
- real_rows.py and generated_rows.py make the arrays.
- search_tasks.py, other_tasks.py and process_tasks.py say how we and the peers do each kind of job.
- many_cores.py simulates a larger machine.
- results.py keeps the data file, and report.py writes the pages from it.

gpu.py belongs to `scripts/check-gpu`, gpu_host.py to docs/gpu.md, test_scale.py to docs/scale.md, and
test_pairs.py times `Index.pairs`. planner.py checks the planner's choices, and thresholds.py the engine's constants.
"""
