"""Each change is checked here against the rules and against `predict`."""

import numpy as np
import pytest

import fedmedi
from fedmedi.config.feature import Feature
from fedmedi.config.site import SiteSettings
from fedmedi.config.study import Study
from fedmedi.data.output import write_table
from fedmedi.modalities.clinical.changes import reachable
from fedmedi.modalities.clinical.scaling import Scale
from fedmedi.modalities.clinical.variables import Variable
from fedmedi.model import Model


def with_features(model, **settings):
    features = {
        name: Feature.model_validate(own.model_dump() | settings.get(name, {}))
        for name, own in model.study.features.items()
    }
    study = model.study.model_copy(update={"features": features})
    return Model(model.description.model_copy(update={"study": study}), model.network)


def changes_of(model, table):
    explainer = model.explainer(table, "ill")
    for _, row in table.iterrows():
        found = explainer.patient(row["patient_id"])
        for one in found.counterfactuals:
            yield row, found, one


def test_every_change_crosses_and_keeps_the_rules(planted):
    model, _, table = planted
    threshold, sets = model.threshold("ill"), {}
    for row, found, one in changes_of(model, table.head(40)):
        changed = table.loc[[row.name]].assign(**one.changes)
        risk = model.predict(changed, "ill")["probability"].item()
        assert risk == pytest.approx(one.probability, abs=1e-6)
        assert (risk >= threshold) != found.is_flagged
        assert not one.changes.keys() & {"age", "hidden", "unused"}
        assert one.changes.get("diet") != "unheard of"
        if "smoking" in one.changes:
            assert (row["smoking"], one.changes["smoking"]) == ("current", "former")
        for name in one.changes.keys() & {"hba1c", "noise"}:
            assert table[name].quantile(0.02) <= one.changes[name] <= table[name].quantile(0.98)
        sets.setdefault(row["patient_id"], []).append(set(one.changes))
    assert len(sets) >= 38
    assert max(map(len, sets.values())) > 1
    for own in sets.values():
        assert not any(first <= second for k, first in enumerate(own) for second in own[k + 1 :])


def test_one_step_less_would_not_cross(planted):
    model, _, table = planted
    patient = table.head(1).assign(hba1c=8.0, age=55, diet="good", smoking="never")
    [change] = [own.changes for own in model.explain(patient, "ill").counterfactuals][:1]
    assert change.keys() == {"hba1c"}
    risk = model.predict(patient.assign(hba1c=change["hba1c"] + 0.1), "ill")["probability"].item()
    assert risk >= model.threshold("ill")


@pytest.mark.parametrize(
    ("diet", "allowed"),
    [
        ({}, {"good", "fair"}),
        ({"moves": {"poor": ["fair"]}}, {"fair"}),
        ({"direction": "up"}, set()),
        ({"fixed": True}, set()),
    ],
)
def test_a_study_limits_changes_and_none_is_an_answer(planted, diet, allowed):
    model, _, table = planted
    limited = with_features(model, hba1c={"direction": "up"}, noise={"fixed": True}, diet=diet)
    patients = table.head(1).assign(hba1c=6.3, age=55, diet="poor", smoking="never")
    found = limited.explain(patients, "ill")
    assert found.is_flagged
    changes = [own.changes for own in found.counterfactuals]
    assert bool(changes) == bool(allowed)
    assert all(own.keys() == {"diet"} and own["diet"] in allowed for own in changes)


def test_only_the_study_can_allow_taking_up_smoking(planted):
    model, _, table = planted
    patient = table.head(1).assign(hba1c=7.1, age=55, diet="good", smoking="never")
    for settings, is_offered in [({}, False), ({"direction": "any"}, True)]:
        found = with_features(model, smoking=settings).explain(patient, "ill").counterfactuals
        assert ({"smoking": "current"} in [own.changes for own in found]) == is_offered


def test_a_hospital_gets_its_own_names_units_and_limits(planted, tmp_path):
    model, _, table = planted
    own = (
        table.head(50)
        .assign(IFCC=((table["hba1c"] - 2.152) / 0.09148).round())
        .drop(columns="hba1c")
    )
    own.loc[0, ["IFCC", "diet", "age"]] = 70, "poor", 5
    write_table(own, tmp_path / "patients.csv")
    site = '[columns]\nhba1c = "IFCC"\n[units]\nhba1c = "mmol/mol"\n[directions]\ndiet = "fixed"'
    (tmp_path / "site.toml").write_text(site)
    found = model.explain(tmp_path, "ill", "p0000")
    assert (found.reasons[0].title, found.reasons[0].value) == ("IFCC", "70 mmol/mol")
    assert found.cautions.keys() == {"age"}
    assert not any("diet" in one.changes for one in found.counterfactuals)
    first = found.counterfactuals[0]
    assert first.changes["hba1c"] in np.arange(25.0, 50)
    changed = {"IFCC" if name == "hba1c" else name: cell for name, cell in first.changes.items()}
    write_table(own.head(1).assign(**changed), tmp_path / "patients.csv")
    assert model.predict(tmp_path, "ill")["probability"].item() == pytest.approx(first.probability)


def test_no_training_patient_at_the_end_of_a_range_gets_a_caution(planted):
    model, _, table = planted
    for age in (20, 89):
        assert model.explain(table.head(1).assign(age=age, hba1c=6), "ill").cautions == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('fixed = true, direction = "up"', "exclude each other"),
        ('moves = { current = ["formr"] }', "Did you mean 'former'"),
    ],
)
def test_contradictory_limits_are_refused(tmp_path, line, message):
    feature = f'smoking = {{ kind = "category", values = ["former", "current"], {line} }}'
    (tmp_path / "study.toml").write_text(f'[features]\n{feature}\n[tasks.t]\nlabel = "y"')
    with pytest.raises(fedmedi.InputError, match=message):
        Study.read(tmp_path / "study.toml")


@pytest.mark.parametrize(
    ("name", "from_no", "from_yes"),
    [("Smoker", [], [0]), ("non_smoker", [], []), ("hypertension", [], []), ("walks", [1], [0])],
)
def test_what_a_name_allows(name, from_no, from_yes):
    feature = Feature(kind="category", values=("no", "yes"))
    variable = Variable(name, 0, feature, Scale(seen=[0, 1]), SiteSettings())
    assert [reachable(variable, own, True, True).tolist() for own in (0, 1)] == [from_no, from_yes]
