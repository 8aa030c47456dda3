"""Under "auto", NumPy does a search for which the compiled code is not ready.

backend.py    shares the queries between the two
screened.py   the reference behind a matrix product
"""
