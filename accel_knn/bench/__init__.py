"""Workloads, peers and timing, shared by `accel-knn bench` and the benchmarks/ folder."""
