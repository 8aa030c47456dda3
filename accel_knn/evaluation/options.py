"""The options of `accel-knn fit`, as the command line or `Model.fit` gives them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, TypeVar

from ..features.cleaning import Scale
from ..features.options import ColumnOptions, DateOrder, LearningTask, LetterCase
from ..files.cells import tidy
from ..files.notes import listing
from .plan import ColumnWeights, Plan, Scoring, Weighting

MAX_K = 1_000

Choice = TypeVar("Choice", bound=StrEnum)
Names = str | Iterable[str] | None  # one, a list, or several with commas between


@dataclass(frozen=True)
class FitOptions:
    """None leaves a choice to a guess, or to cross-validation. docs/command.md explains each option."""

    target: str | None = None
    id: str | None = None
    task: str | None = None
    drop: Names = None
    keep: Names = None
    categorical: Names = None
    numeric: Names = None
    missing: Names = None
    case: str | None = None
    dates: str | None = None
    k: int | str | Iterable[int] | None = None
    metric: Names = None
    p: float | None = None
    weights: str | None = None
    temperature: float | None = None
    include_ties: bool | None = None
    scale: str | None = None
    column_weights: str | None = None
    scoring: str | None = None
    balance: bool | None = None
    seed: int = 0
    backend: str = "auto"
    jobs: int | None = None

    @property
    def given(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    def columns(self) -> ColumnOptions:
        marks = [mark for mark in map(tidy, _split(self.missing)) if mark not in ("", "blank")]
        return ColumnOptions(
            target=None if self.target is None else str(self.target),
            id=None if self.id is None else str(self.id),
            task=self._choice("task", LearningTask),
            drop=_listed(self.drop),
            keep=_listed(self.keep),
            categorical=_listed(self.categorical),
            numeric=_listed(self.numeric),
            missing=None if self.missing is None else marks,
            case=self._choice("case", LetterCase),
            dates=self._choice("dates", DateOrder),
        )

    def plan(self) -> Plan:
        def only(name: str, kind: type[Choice]) -> list[Choice]:
            return [choice] if (choice := self._choice(name, kind)) else []

        if self.temperature is not None and self.weights != Weighting.SOFTMAX:
            raise ValueError("--temperature belongs to --weights softmax.")
        return Plan(
            ks=_parse_ks(",".join(_listed("1..40" if self.k is None else self.k))),
            metrics=list(dict.fromkeys(name.strip().lower() for name in _split(self.metric))),
            p=None if self.p is None else float(self.p),
            scales=only("scale", Scale),
            weights=only("weights", Weighting),
            column_weights=only("column_weights", ColumnWeights),
            scoring=self._choice("scoring", Scoring),
            balance=None if self.balance is None else bool(self.balance),
            temperature=1.0 if self.temperature is None else float(self.temperature),
            include_ties=self.include_ties is None or bool(self.include_ties),
            backend=self.backend,
            n_jobs=self.jobs,
            seed=self.seed,
        )

    def _choice(self, name: str, kind: type[Choice]) -> Choice | None:
        given = getattr(self, name)
        if given is not None and given not in list(kind):
            raise ValueError(f"{name} must be one of {listing(list(kind))}, not {given!r}.")
        return None if given is None else kind(given)


def _listed(given: Any) -> list[str]:
    if given is None:
        return []
    return list(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else [str(given)]


def _split(given: Names) -> list[str]:
    return [part for entry in _listed(given) for part in entry.split(",")]


def _parse_ks(text: str) -> list[int]:
    ks: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d+)(?:(?:\.\.|-)(\d+))?\s*", part)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= MAX_K:
            raise ValueError(f"--k takes numbers from 1 to {MAX_K:,}, as in 5, 1..40 or 1,3,5, not {text!r:.60}.")
        ks.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return sorted(ks)
