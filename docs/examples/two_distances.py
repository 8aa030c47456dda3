"""Classifies ten unlabelled points under Euclidean and under Hamming distance, and plots both answers.

    python two_distances.py [PICTURE.png]

It needs matplotlib. The labels are random, so this shows how the distances differ, not which predicts better.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import accel_knn as ak

random = np.random.RandomState(3)
points, unlabelled = random.rand(1000).reshape(500, 2), random.rand(20).reshape(10, 2)
labels = (random.rand(500) > 0.5).astype(int)
scaled = (points - points.min(axis=0)) / np.ptp(points, axis=0)

figure, panels = plt.subplots(1, 2, figsize=(10, 5), sharey=True, layout="constrained")
for panel, metric in zip(panels, ["euclidean", "hamming"], strict=True):
    model = ak.KNeighborsClassifier(5, metric=metric).fit(scaled, labels)
    predicted = model.predict(unlabelled)
    print(metric)
    print("  distances from row 1:", ak.pairwise_distances(scaled[1:2], scaled[:5], metric=metric)[0].round(4).tolist())
    print("  neighbours of row 0:", model.kneighbors(scaled[:1]).indices[0].tolist())
    print("  predicted:", predicted.tolist())
    for label, colour in enumerate(["tab:blue", "tab:orange"]):
        panel.scatter(*scaled[labels == label].T, s=8, color=colour, alpha=0.35)
        panel.scatter(*unlabelled[predicted == label].T, s=120, color=colour, edgecolor="black", label=f"class {label}")
    panel.set_title(f"Predicted under {metric.title()} distance")
    panel.legend()

picture = sys.argv[1] if len(sys.argv) > 1 else "two_distances.png"
figure.savefig(picture)
print("Wrote", picture)
