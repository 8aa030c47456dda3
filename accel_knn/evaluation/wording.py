"""A summary as the sentences and tables that both the terminal and the report show."""

from typing import NamedTuple

from ..files.notes import quoted
from .scores import Summary

MOST_CLASSES_IN_MATRIX = 30


class Grid(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def figure(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def about_data(summary: Summary) -> list[str]:
    kinds = f" ({len(summary['categorical_features'])} categorical)" * bool(summary["categorical_features"])
    classes = f", {len(summary['classes']):,} classes" if summary["classes"] else ""
    lines = [
        f"{summary['file']}: {summary['rows']:,} rows, {summary['features']:,} features{kinds}{classes}",
        f"Task: {summary['task']} of {quoted(summary['target'])} ({summary['task_reason']}; --task overrules this)",
    ]
    if reasons := [f"{quoted(name)} ({reason})" for name, reason in summary["ignored_reasons"].items()]:
        more = f" and {len(reasons) - 30:,} more" * (len(reasons) > 30)
        lines.append(f"Left out: {', '.join(reasons[:30])}{more}; --keep overrules this")
    if summary["missing_cells"]:
        lines.append(f"Missing cells: {summary['missing_cells']:,}, filled with the training rows' median or mode")
    return lines


def about_method(summary: Summary) -> list[str]:
    lines = [f"Method: {summary['method']}"]
    if summary["duplicate_rows"]:
        lines.append(f"Duplicates: {summary['duplicate_rows']:,} rows repeat another's features, and stay in its fold")
    if shared := summary["test_rows_also_in_training"]:
        lines.append(f"Overlap: {shared:,} test rows have a training row's features, which flatters the score")
    chosen = f"k = {summary['k']}, {summary['metric']}"
    if not summary["sweep"]:
        return [*lines, f"Model: {chosen}"]
    ks, choices = summary["sweep"]["k"], summary["fold_choices"]
    lines.append(f"Model: {chosen}, the best of k = {ks[0]} to {ks[-1]} on the training rows")
    if len(choices) > 1:
        several = len(summary["sweep"]) > 2
        each = ", ".join(f"{choice['k']}{(' ' + choice['metric']) * several}" for choice in choices)
        lines.append(f"For the scores, each fold chose without its held-out rows: k = {each}")
    return lines


def headline(summary: Summary) -> list[tuple[str, str]]:
    if summary["classes"]:
        return [
            ("Accuracy", percent(summary["accuracy"])),
            ("Majority baseline", percent(summary["baseline_accuracy"])),
            ("ROC AUC", figure(summary["roc_auc"])),
        ]
    names = {"RMSE": "rmse", "RMSE of the mean": "baseline_rmse", "MAE": "mae", "R²": "r2"}
    return [(title, figure(summary[key])) for title, key in names.items()]


def score_grids(summary: Summary) -> list[Grid]:
    grids = []
    title, show = ("Accuracy", percent) if summary["classes"] else ("RMSE", figure)
    by_metric = summary[f"{title.lower()}_by_metric"]
    if len(by_metric) > 1:
        grids.append(Grid("Metrics", ["Metric", title], [[name, show(score)] for name, score in by_metric.items()]))
    if summary["classes"]:
        rows = [
            [name, f"{each['rows']:,}", percent(each["precision"]), percent(each["recall"]), figure(each["roc_auc"])]
            for name, each in summary["per_class"].items()
        ]
        grids.append(Grid("Classes", ["Class", "Rows", "Precision", "Recall", "ROC AUC"], rows))
    return grids


def confusion_grid(summary: Summary) -> Grid:
    names, matrix = summary["classes"], summary["confusion_matrix"]
    if len(names) <= MOST_CLASSES_IN_MATRIX:
        rows = [[name, *map(str, counts)] for name, counts in zip(names, matrix, strict=True)]
        return Grid("Confusion matrix (rows: actual; columns: predicted)", ["", *names], rows)
    cells = [(count, i, j) for i, counts in enumerate(matrix) for j, count in enumerate(counts) if count and i != j]
    rows = [[names[i], names[j], str(count)] for count, i, j in sorted(cells, reverse=True)[:MOST_CLASSES_IN_MATRIX]]
    return Grid("Commonest confusions (--json has the whole matrix)", ["Actual", "Predicted", "Rows"], rows)


def mistakes_grid(summary: Summary, most: int) -> Grid:
    mistakes, classifies = summary["mistakes"], bool(summary["classes"])
    rows = [
        [str(each["line"]), figure(each["actual"]), figure(each["predicted"])]
        + ([f"{each['confidence']:.0%}"] if classifies else [])
        for each in mistakes[:most]
    ]
    if not classifies:
        return Grid(f"The {len(rows)} largest errors", ["Line", "Actual", "Predicted"], rows)
    cut = f" (the {most:,} most confident; --json lists all)" * (len(mistakes) > most)
    title = f"Wrongly classified: {len(mistakes):,} of {summary['tested_rows']:,} rows{cut}"
    return Grid(title, ["Line", "Actual", "Predicted", "Confidence"], rows)
