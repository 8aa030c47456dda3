"""How well a table's target can be predicted, and by which model.

selection.py chooses a model's settings by cross-validation, within the limits of a `Plan` (plan.py), from the scores
of scoring.py and the column weights of importance.py. trial.py repeats that choice inside each of its own folds
(splits.py), and predicts the rows that the fold held out. summary.py turns a trial into plain data, which wording.py,
charts.py and report.py present.
"""
