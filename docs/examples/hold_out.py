"""Holds out a quarter of a table, lists the mistakes, and sets the accuracy beside scikit-learn's.

    python hold_out.py TABLE [TARGET]

TABLE is any file that `accel-knn` reads. TARGET is a column of classes, by default the last.
"""

import sys
from pathlib import Path

from sklearn.neighbors import KNeighborsClassifier

import accel_knn as ak
from accel_knn.evaluation.splits import holdout
from accel_knn.features.cleaning import Cleaning, Scale
from accel_knn.features.dataset import Dataset
from accel_knn.features.options import ColumnOptions, LearningTask
from accel_knn.files.notes import Notes
from accel_knn.files.reading import read_table
from accel_knn.files.table import ReadOptions

if len(sys.argv) not in (2, 3):
    sys.exit(__doc__)
notes, target = Notes(), sys.argv[2] if len(sys.argv) == 3 else None
data = Dataset.of(
    read_table(Path(sys.argv[1]), ReadOptions(), notes), notes, ColumnOptions(target, LearningTask.CLASSIFICATION)
)
print(*notes, sep="\n")
train, test = map(data.take, holdout(data, 0.25, seed=0))

# Medians and ranges come from the training rows alone: the held-out rows must stay unseen.
cleaning = Cleaning.fit(train.values, data.schema, Scale.MINMAX)
known, unseen = cleaning.apply(train.values), cleaning.apply(test.values)

predicted, confidence = ak.KNeighborsClassifier(5).fit(known, train.labels).predict_with_confidence(unseen)
for line, actual, guess, share in zip(test.lines, test.labels, predicted, confidence, strict=True):
    if guess != actual:
        print(f"Line {line}: {data.target.shown(actual)!r}, predicted {data.target.shown(guess)!r} ({share:.0%})")

print(f"accel_knn:    {(predicted == test.labels).mean():.2%} of {len(test)} rows")
print(f"scikit-learn: {KNeighborsClassifier(5).fit(known, train.labels).score(unseen, test.labels):.2%}")
