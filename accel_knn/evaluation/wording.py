"""A summary as the sentences and tables that both the terminal and the report show."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from ..files.notes import quoted, shown, some_of
from .plan import Scoring
from .selection import MIN_RECALL
from .summary import Summary

MAX_CLASSES_IN_MATRIX = 30
NO_BETTER = "In cross-validation this model is no better than the baseline."
SCORE_TITLES = {
    Scoring.ACCURACY: "Accuracy",
    Scoring.BALANCED_ACCURACY: "Balanced accuracy",
    Scoring.F1_MACRO: "Macro F1",
    Scoring.ROC_AUC: "ROC AUC",
    Scoring.RMSE: "RMSE",
    Scoring.MAE: "MAE",
}


class Grid(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def figure(value: float | str | None) -> str:
    """A number to four digits, or a label."""
    if value is None or isinstance(value, str):
        return shown(value or "-")
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def warnings(summary: Summary) -> list[str]:
    """What a reader must know before trusting the scores."""
    lines = []
    if not summary["better_than_baseline"]:
        scoring = summary["scoring"].leading
        show = figure if scoring.is_error else percent
        answer = "the commonest class" if summary["classes"] else "the mean"
        lines.append(
            f"This model is no better than the baseline, within chance: {_in_a_sentence(scoring)} is "
            f"{show(summary[scoring])}, and always answering {answer} gives {show(summary[f'baseline_{scoring}'])}."
        )
    tested = {name: each["recall"] for name, each in summary.get("per_class", {}).items() if each["rows"]}
    if missed := [f"{quoted(name)} ({recall:.1%})" for name, recall in tested.items() if recall < MIN_RECALL]:
        advice = "" if summary["balanced"] else " --scoring balanced_accuracy gives every class the same say."
        lines.append(f"It finds almost none of the rows of {some_of(missed, 5)}.{advice}")
    return lines


def as_json(summary: Summary, notes: Iterable[str]) -> Summary:
    """What `--json` prints, in JSON's plain types."""
    return json.loads(json.dumps(summary | {"warnings": warnings(summary), "notes": list(notes)}))


def about_data(summary: Summary) -> list[str]:
    counts = {kind: len(summary[f"{kind}_features"]) for kind in ("categorical", "date", "vector")}
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    features = f"{summary['features']:,} feature{'s' * (summary['features'] > 1)}" + f" ({kinds})" * bool(kinds)
    classes = f", {len(summary['classes']):,} classes" if summary["classes"] else ""
    overruled_by = "" if summary.get("saved_model") else "; {} overrules this"
    lines = [
        f"{summary['file']}: {summary['rows']:,} rows, {features}{classes}",
        f"Task: {summary['task']} of {quoted(summary['target'])} ({summary['task_reason']}"
        f"{overruled_by.format('--task')})",
    ]
    ignored = summary["ignored_reasons"]
    if reasons := [f"{quoted(name)} ({reason})" for name, reason in ignored.items() if name != summary["id"]]:
        lines.append(f"Left out: {some_of(reasons, 30)}{overruled_by.format('--keep')}")
    if summary["id"] is not None:
        lines.append(f"Rows are named by {quoted(summary['id'])}")
    if summary["missing_cells"]:
        columns = some_of((f"{count:,} in {quoted(name)}" for name, count in _largest(summary["missing_by_column"])), 3)
        lines.append(
            f"Missing cells: {summary['missing_cells']:,} ({columns}). "
            "A missing number gets the median, and a missing category is one of its own"
        )
    return lines


def about_choice(summary: Summary) -> list[str]:
    votes = f"{'balanced, ' * summary['balanced']}{summary['weights']} votes"
    votes += f" at temperature {summary['temperature']:g}" if summary["temperature"] else ""
    lines = [
        f"Model: k = {summary['k']}, {summary['metric']}, {votes}, {summary['scale']} scaling, "
        f"{summary['column_weights']} column weights"
    ]
    if summary["column_weights"] != "equal":
        weights = (f"{quoted(name)} {weight:.2f}" for name, weight in _largest(summary["feature_weights"]))
        lines.append(f"Column weights: {some_of(weights, 8)}")
    if summary["sweep"]:
        ks = summary["sweep"]["k"]
        among = f", from k = {ks[0]} to {ks[-1]}" * (len(ks) > 1)
        lines.append(f"Chosen by cross-validated {_in_a_sentence(summary['scoring'])} on the training rows{among}")
    if (recall := summary["rare_class_recall_under_accuracy"]) is not None:
        lines.append(
            f"Rare class: chosen by accuracy, the model would find {recall:.1%} of it, so balanced accuracy took over "
            "(--scoring accuracy overrules this)"
        )
    return lines


def about_method(summary: Summary) -> list[str]:
    lines = [f"Method: {summary['method']}"]
    if summary["duplicate_rows"]:
        lines.append(f"Duplicates: {summary['duplicate_rows']:,} rows repeat another's features, and stay in its fold")
    if shared := summary["test_rows_also_in_training"]:
        lines.append(f"Overlap: {shared:,} test rows have a training row's features, which flatters the score")
    lines += about_choice(summary)
    choices = summary["fold_choices"]
    if summary["sweep"] and len(choices) > 1:
        several_metrics = len({choice["metric"] for choice in choices} | {summary["metric"]}) > 1
        each = ", ".join(f"{choice['k']}{(' ' + choice['metric']) * several_metrics}" for choice in choices)
        lines.append(f"For the scores, each fold chose again without its held-out rows: k = {each}")
    return lines


def headline(summary: Summary) -> list[tuple[str, str]]:
    if not summary["classes"]:
        keys = {"RMSE": "rmse", "RMSE of the mean": "baseline_rmse", "MAE": "mae", "R²": "r2"}
        return [(title, figure(summary[key])) for title, key in keys.items()]
    shares = {"Accuracy": "accuracy", "Majority baseline": "baseline_accuracy"}
    if summary["scoring"] != Scoring.ACCURACY:
        shares = {"Balanced accuracy": "balanced_accuracy", "Its baseline": "baseline_balanced_accuracy"} | shares
    figures = [(title, percent(summary[key])) for title, key in shares.items()]
    figures.append(("ROC AUC", figure(summary["roc_auc"])))
    return figures + [("Macro F1", figure(summary["f1_macro"]))] * (summary["scoring"] == Scoring.F1_MACRO)


def score_grids(summary: Summary) -> list[Grid]:
    grids = []
    scoring = summary["scoring"].leading
    show = figure if scoring.is_error else percent
    by_metric = summary[f"{scoring}_by_metric"]
    if len(by_metric) > 1:
        rows = [[name, show(score)] for name, score in by_metric.items()]
        grids.append(Grid("Each metric on its own", ["Metric", SCORE_TITLES[scoring]], rows))
    if summary["classes"]:
        rows = [
            [
                shown(name),
                f"{each['rows']:,}",
                percent(each["precision"]),
                percent(each["recall"]),
                figure(each["roc_auc"]),
            ]
            for name, each in summary["per_class"].items()
        ]
        grids.append(Grid("Classes", ["Class", "Rows", "Precision", "Recall", "ROC AUC"], rows))
    return grids


def confusion_grid(summary: Summary) -> Grid:
    names = list(map(shown, summary["classes"]))
    matrix = summary["confusion_matrix"]
    if len(names) <= MAX_CLASSES_IN_MATRIX:
        rows = [[name, *map(str, counts)] for name, counts in zip(names, matrix, strict=True)]
        return Grid("Confusion matrix (rows: actual; columns: predicted)", ["", *names], rows)
    cells = [(count, i, j) for i, counts in enumerate(matrix) for j, count in enumerate(counts) if count and i != j]
    rows = [[names[i], names[j], str(count)] for count, i, j in sorted(cells, reverse=True)[:MAX_CLASSES_IN_MATRIX]]
    return Grid("Commonest confusions (--json has the whole matrix)", ["Actual", "Predicted", "Rows"], rows)


def missing_grid(summary: Summary) -> Grid:
    rows = [
        [shown(name), f"{count:,}", percent(count / summary["rows"])]
        for name, count in _largest(summary["missing_by_column"])
    ]
    return Grid("Missing cells", ["Column", "Cells", "Share of rows"], rows)


def mistakes_grid(summary: Summary, most: int) -> Grid:
    mistakes = summary["mistakes"]
    columns = {"line": "Line", "actual": "Actual", "predicted": "Predicted"}
    if mistakes and "file" in mistakes[0]:
        columns = {"file": "File"} | columns
    if summary["identifier"]:
        columns = {"id": shown(summary["identifier"])} | columns
    rows = [[figure(each[key]) if key != "line" else str(each[key]) for key in columns] for each in mistakes[:most]]
    if not summary["classes"]:
        return Grid(f"The {len(rows)} largest errors", [*columns.values()], rows)
    rows = [[*row, f"{each['confidence']:.0%}"] for row, each in zip(rows, mistakes, strict=False)]
    cut = f" (the {most:,} most confident; --json lists all)" * (len(mistakes) > most)
    title = f"Wrongly classified: {len(mistakes):,} of {summary['tested_rows']:,} rows{cut}"
    return Grid(title, [*columns.values(), "Confidence"], rows)


def _in_a_sentence(scoring: Scoring) -> str:
    title = SCORE_TITLES[scoring]
    return title if title.isupper() else title[0].lower() + title[1:]


def _largest(figures: dict[str, float]) -> list[tuple[str, float]]:
    return sorted(figures.items(), key=lambda item: -item[1])
