"""Logistic regression, a random forest and XGBoost, on all sites' training patients."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from fedmedi.arrays import Array
from fedmedi.data.labels import labelled
from fedmedi.tasks import task_kinds
from fedmedi.tasks.categorical import Categorical
from fedmedi_study.protocol.arm import Arm, Outcome, Setting, grid
from fedmedi_study.protocol.material import Material
from fedmedi_study.protocol.summaries import flat_tables

NUMBERS = ("regression", "forecast")
TREES, TREE_ROWS = 200, 25_000
_LEAST_SHARE = 1e-4


@dataclass(frozen=True)
class Problem:
    """One column to learn. Classes are numbered from 0, and all occur in training."""

    inputs: Array
    truth: Array
    validation: tuple[Array, Array]
    is_number: bool


@dataclass(frozen=True)
class Classical(Arm):
    """It has one task, and is tuned for it."""

    reduced: ClassVar[bool] = True

    @abstractmethod
    def fitted(self, problem: Problem, seed: int, setting: Setting) -> Any: ...

    def fit(self, material: Material, seed: int, setting: Setting) -> Outcome:
        [(task, kind)] = task_kinds(self.study).items()
        tables, prior = flat_tables(material, task, self.reduced), material.priors[task]
        cohorts = (material.training, material.held_out["validation"])
        labels = [own.labels[task][labelled(own.labels[task])] for own in cohorts]
        columns = []
        for place in range(1 if isinstance(kind, Categorical) else kind.outputs):
            truths = [own[:, place] for own in labels]
            if kind.task.kind in NUMBERS:
                columns.append(self._numbers(tables, truths, seed, setting))
            elif isinstance(kind, Categorical):
                shares = self._shares(tables, truths, kind.outputs, seed, setting)
                columns.append({part: np.log(own) for part, own in shares.items()})
            else:
                shares = self._shares(tables, [own > 0 for own in truths], 2, seed, setting)
                columns.append({part: logit(own[:, 1]) for part, own in shares.items()})
        scores = {part: np.column_stack([own[part] for own in columns]) for part in columns[0]}
        return Outcome(
            {(part, task): (own - prior.intercept) / prior.scale for part, own in scores.items()}
        )

    def _numbers(
        self, tables: dict[str, Array], truths: list[Array], seed: int, setting: Setting
    ) -> dict[str, Array]:
        problem = Problem(tables["train"], truths[0], (tables["validation"], truths[1]), True)
        model = self.fitted(problem, seed % 2**32, setting)
        return {
            part: model.predict(own) if len(own) else np.empty(0)
            for part, own in _held_out(tables).items()
        }

    def _shares(
        self, tables: dict[str, Array], truths: list[Array], count: int, seed: int, setting: Setting
    ) -> dict[str, Array]:
        """[cases, classes], none of them 0 or 1."""
        seen, truth = np.unique(truths[0].astype(int), return_inverse=True)
        known = np.isin(truths[1], seen)
        validation = tables["validation"][known], seen.searchsorted(truths[1][known])
        problem = Problem(tables["train"], truth, validation, False)
        model = self.fitted(problem, seed % 2**32, setting) if len(seen) > 1 else None
        found = {}
        for part, own in _held_out(tables).items():
            shares = np.zeros((len(own), count))
            shares[:, seen] = model.predict_proba(own) if model is not None and len(own) else 1
            found[part] = shares.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        return found


class Linear(Classical):
    reduced = False

    @property
    def settings(self) -> list[Setting]:
        powers = (0, -2, -1, -3, 1, -4, -1.5, -2.5, -0.5, -3.5, 2, -5)
        return [{"inverse_penalty": 10.0**power} for power in powers]

    def fitted(self, problem: Problem, seed: int, setting: Setting) -> Any:
        loose = setting["inverse_penalty"]
        model = (
            Ridge(1 / loose) if problem.is_number else LogisticRegression(C=loose, max_iter=2000)
        )
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        return make_pipeline(imputer, StandardScaler(), model).fit(problem.inputs, problem.truth)


class Forest(Classical):
    @property
    def settings(self) -> list[Setting]:
        return grid(leaf_rows=[5, 1, 10, 20, 50], columns_times_root=[1, 2, 0.5])

    def fitted(self, problem: Problem, seed: int, setting: Setting) -> Any:
        rows, columns = problem.inputs.shape
        forest = (RandomForestRegressor if problem.is_number else RandomForestClassifier)(
            TREES,
            min_samples_leaf=int(setting["leaf_rows"]),
            max_features=min(1.0, setting["columns_times_root"] / columns**0.5),
            max_samples=min(rows, TREE_ROWS),
            random_state=seed,
        )
        return forest.fit(problem.inputs, problem.truth)


class Boosted(Classical):
    @property
    def settings(self) -> list[Setting]:
        return grid(depth=[4, 2, 3, 6], leaf_weight=[1, 5, 20], column_share=[0.6, 0.3])

    def fitted(self, problem: Problem, seed: int, setting: Setting) -> Any:
        model = (XGBRegressor if problem.is_number else XGBClassifier)(
            n_estimators=2000,
            early_stopping_rounds=30,
            learning_rate=0.05,
            subsample=0.8,
            max_depth=int(setting["depth"]),
            min_child_weight=setting["leaf_weight"],
            colsample_bytree=setting["column_share"],
            random_state=seed,
            n_jobs=1,
        )
        return model.fit(
            problem.inputs, problem.truth, eval_set=[problem.validation], verbose=False
        )


def _held_out(tables: dict[str, Array]) -> dict[str, Array]:
    return {part: own for part, own in tables.items() if part != "train"}
