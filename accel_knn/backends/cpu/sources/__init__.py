"""Candidate sources: each decides which (query, row) pairs are looked at."""
