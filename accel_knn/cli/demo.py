import time

from rich.console import Console


def demo() -> None:
    """Classify scikit-learn's handwritten digits on the Numba back end."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from ..estimators import KNeighborsClassifier

    images, digits = load_digits(return_X_y=True)
    train, test, known, truth = train_test_split(images, digits, stratify=digits, random_state=0)

    def classify() -> tuple[float, float]:
        start = time.perf_counter()
        predicted = KNeighborsClassifier(backend="numba").fit(train, known).predict(test)
        return (predicted == truth).mean(), time.perf_counter() - start

    with Console(stderr=True).status("Loading the kernels (the first run compiles them)"):
        _, first_seconds = classify()
    accuracy, seconds = classify()
    print(f"Digits: {len(train):,} training images, {len(test)} test images, k = 5, numba back end")
    print(f"Accuracy: {accuracy:.2%}")
    print(f"Time to fit and predict: {seconds * 1e3:.1f} ms ({first_seconds:.1f} s at first, to load the kernels)")
