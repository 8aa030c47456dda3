"""The scan, which screens every pair."""
