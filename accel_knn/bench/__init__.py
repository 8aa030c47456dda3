"""Times accel_knn beside its peers and checks their answers, for `accel-knn bench` and the benchmarks/ folder.

- workloads.py says what a workload and a contender are, and contenders.py has those for a search.
- comparison.py decides who takes turns, worker.py times a turn in its library's own process, and judge.py checks it.
- searches.py is the workload of `accel-knn bench`.
"""
