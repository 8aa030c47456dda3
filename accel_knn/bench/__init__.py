"""Times accel_knn beside its peers and checks their answers, for `accel-knn bench` and the benchmarks/ folder.

- workloads.py says what a workload and a contender are.
- contenders.py has the contenders for a search of the k nearest rows.
- worker.py times one contender's turn, in that library's own process.
- comparison.py decides who takes turns, and how many.
- judge.py checks the answers of the timed calls.
- searches.py is the workload of `accel-knn bench`.
"""
