"""From neighbours to predictions, for the estimators and for the command's models. It needs only NumPy.

weights.py         how much a neighbour counts, by its distance
neighborhoods.py   who votes on each query: its k nearest rows, or those and every row that ties with the last
votes.py           the winning class, or the mean, for each of several k
"""
