"""Exact distances, distance matrices, top-k, and the collectors that keep the nearest rows."""
