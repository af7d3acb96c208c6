"""Windows, labels and forecasts: nothing later than its moment reaches a prediction."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedmedi
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.output import write_table
from fedmedi.modalities.cgm.trace import Trace
from fedmedi.modalities.cgm.windows import CHANNELS, Scaling, Windows
from fedmedi.tasks.forecast import clarke_zones
from fedmedi_study.simulated import simulated_trace

RAW = Scaling(mean=0, sd=1, events=["carbs", "meal"])
FORECASTS = Study.model_validate({"tasks": {"g": {"kind": "forecast"}, "t": {"kind": "trend"}}})


def trace_of(minutes, glucose=None, carbs=None):
    time = 60 * np.array(minutes)
    glucose = np.float32(100 + np.array(minutes) / 10 if glucose is None else glucose)
    events = (
        {"carbs": (60 * np.array(list(carbs)), np.array(list(carbs.values())))} if carbs else {}
    )
    return Trace(time, time, glucose, events)


def window(trace, reading=-1):
    windows = Windows([trace], RAW)
    [cut] = windows.cut(windows.first + np.arange(len(trace.time))[reading])
    return pd.DataFrame(cut, columns=CHANNELS)


def test_short_gaps_are_interpolated_and_long_ones_masked():
    own = window(trace_of([0, 15, 30, 120, 135, 180, 195], carbs={130: 50.0, 196: 99.0}))
    assert len(own) == 96
    assert own["known"].tolist() == [0] * 82 + [1] * 3 + [0] * 5 + [1] * 6
    assert own["glucose"][-6:].tolist() == pytest.approx(100 + np.arange(120, 196, 15) / 10)
    assert own["glucose"][85:90].tolist() == [0] * 5
    assert (
        own["carbs"].to_numpy().nonzero()[0].tolist()
        == own.index[own["meal"] == 1].tolist()
        == [91]
    )


@pytest.mark.parametrize("period", [1, 5, 15])
def test_a_step_every_fifteen_minutes_after_the_first_hour(period):
    trace = trace_of(range(0, 181, period))
    assert (trace.time[trace.steps] // 60).tolist() == list(range(60, 181, 15))


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([1, 4, 5, 5, 6, 15, 15, 40, 200]), min_size=30, max_size=90), st.data()
)
def test_cutting_a_trace_off_changes_no_earlier_step_or_window(gaps, data):
    minutes, end = np.cumsum(gaps), data.draw(st.integers(1, len(gaps)))
    glucose, carbs = (
        np.random.default_rng(0).uniform(50, 300, len(gaps)),
        dict.fromkeys(minutes + 1, 9.0),
    )
    whole = trace_of(minutes, glucose, carbs)
    cut = trace_of(minutes[:end], glucose[:end], {t: 9.0 for t in carbs if t <= minutes[end - 1]})
    assert cut.steps.tolist() == [step for step in whole.steps if step < end]
    assert window(cut).equals(window(whole, end - 1))


def test_labels_are_real_later_readings(tmp_path):
    minutes = np.r_[0:181:5, 300:400:5]
    rows = {"timestamp": pd.Timestamp("2024-05-20") + pd.to_timedelta(minutes, "min")}
    write_table(pd.DataFrame(rows).assign(glucose=60 + 1.2 * minutes), tmp_path / "cgm" / "a.csv")
    labels = read_cohort(FORECASTS, tmp_path).labels
    known = [[36, 72, 60 + 1.2 * minute] for minute in range(60, 121, 15)]
    np.testing.assert_allclose(labels["g"], known + [[np.nan] * 3] * 7)
    assert labels["t"][:, 0].tolist()[:7] == [2] * 7


@pytest.mark.parametrize(
    ("truth", "forecast", "zone"),
    [(100, 119, "A"), (50, 65, "A"), (100, 130, "B"), (200, 120, "B"), (100, 220, "C"),
     (170, 50, "C"), (50, 100, "D"), (300, 150, "D"), (60, 200, "E"), (250, 60, "E")],
)  # fmt: skip
def test_clarke_zones(truth, forecast, zone):
    assert clarke_zones(np.array([truth]), np.array([forecast])) == [zone]


@pytest.fixture(scope="module")
def model(multimodal):
    return fedmedi.load(multimodal.run)


def predictions(model, folder, rows, task, **patient):
    write_table(rows, folder / "cgm" / "a" / "export.csv")
    if patient:
        known = dict.fromkeys(model.study.features) | {"patient_id": "a", "age": 60}
        write_table(pd.DataFrame([known | patient]), folder / "patients.csv")
    return model.predict(folder, task)


@pytest.mark.parametrize("task", ["glucose", "trend"])
def test_changing_later_readings_cannot_change_a_forecast(model, tmp_path, task):
    rows = simulated_trace(150, 2, np.random.default_rng(0))
    before = predictions(model, tmp_path, rows, task)
    moment = before["timestamp"][100]
    rows.loc[rows["timestamp"] > moment, ["glucose", "carbs"]] = [390, 99]
    after = predictions(model, tmp_path, rows, task)
    assert before[:101].equals(after[:101])
    assert (before[101:].iloc[:, -1] != after[101:].iloc[:, -1]).all()


def test_nothing_after_index_time_reaches_a_patients_risk(model, tmp_path):
    rows, moment = simulated_trace(150, 2, np.random.default_rng(0)), "2026-03-03 06:00"
    changed = rows.assign(glucose=rows["glucose"].mask(rows["timestamp"] > moment, 390))

    def risks(**patient):
        both = (predictions(model, tmp_path, own, "diabetes", **patient) for own in (rows, changed))
        return {own["probability"].item() for own in both}

    assert (len(risks(index_time=moment)), len(risks(index_time=None))) == (1, 2)


def test_the_forecast_table_and_its_figures_agree(model, multimodal):
    table = model.predict(multimodal.split / "test", "glucose")
    assert list(table) == ["patient_id", "timestamp", "glucose_now", "glucose_30", "glucose_60"]
    figures = multimodal.metrics["test"]["glucose"]
    assert figures["rmse_30"]["value"] < 0.85 * figures["last_value_rmse_30"]["value"]
    table["timestamp"] = pd.to_datetime(table["timestamp"])
    later = table.assign(timestamp=table["timestamp"] - pd.Timedelta("30min"))
    pairs = table.merge(later, on=["patient_id", "timestamp"], suffixes=("", "_then"))
    rmse = ((pairs["glucose_30"] - pairs["glucose_now_then"]) ** 2).mean() ** 0.5
    assert rmse == pytest.approx(figures["rmse_30"]["value"], rel=0.03)
