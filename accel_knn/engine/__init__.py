"""Runs a search on any back end: the driver, radius results, the fast path for tiny searches, and explanations."""
