"""Exports as people download them. Each sample holds the same three readings."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import fedmedi
from fedmedi.config.site import SiteSettings
from fedmedi.data.report import ReadReport
from fedmedi.data.times import as_text
from fedmedi.modalities.cgm.reader import read_traces
from support import PUBLIC_DATA, fedmedi_here, needs_public_data

TIMES = ["2024-03-16T23:50:00", "2024-03-16T23:55:00", "2024-03-17T00:00:00"]
GLUCOSE = [108, 126, 144]
EPOCH = 1710633000
CARELINK_HEADER = "Index;Date;Time;BG Reading (mg/dL);Sensor Glucose (mg/dL);Event Marker\n"
SAMPLES = {
    "clarity.csv": """\ufeff"Index","Timestamp (YYYY-MM-DDThh:mm:ss)","Event Type","Event Subtype",\
"Glucose Value (mmol/L)","Insulin Value (u)","Carb Value (grams)","Transmitter ID"
"1","","FirstName","","","",""
"2","","Alert","High","13.9","",""
"3","2024-03-16T23:50:00","EGV","","6.0","","","X"
"4","2024-03-16T23:52:00","Calibration","","9.9","",""
"5","2024-03-16T23:53:00","Carbs","","","","40"
"6","2024-03-16T23:53:00","Insulin","Fast-Acting","","3.5",""
"7","2024-03-16T23:55:00","EGV","","7.0","","","X"
"8","2024-03-17T00:00:00","EGV","","8.0","","","X"
""",
    "libre.csv": """Glucose Data,Generated on,03-20-2024 09:40 AM UTC
Device,Device Timestamp,Record Type,Historic Glucose mg/dL,Scan Glucose mg/dL,\
Rapid-Acting Insulin (units),Carbohydrates (grams)
Libre,03-16-2024 11:50 PM,0,108,,,
Libre,03-16-2024 11:55 PM,0,126,,,
Libre,03-17-2024 12:00 AM,0,144,,,
Libre,03-16-2024 11:52 PM,1,,200,,
Libre,03-16-2024 11:53 PM,4,,,3.5,40
""",
    "libre-de.csv": """Glukose-Werte,Erstellt am,20-03-2024 09:40 UTC

Gerät,Gerätezeitstempel,Glukosewert-Verlauf mmol/L,Schnellwirkendes Insulin (Einheiten),\
Kohlenhydrate (Gramm)
Libre,16-03-2024 23:50,"6,0",,
Libre,16-03-2024 23:55,"7,0",,
Libre,17-03-2024 00:00,"8,0",,
Libre,16-03-2024 23:53,,"3,5",40
""",
    "carelink.csv": f"""Last Name;First Name;Start Date
"A";"B";"01.03.2024 00:00:00"

-------;Device;Pump;-------
{CARELINK_HEADER}0,0;2024/03/16;23:53:00;;;Insulin: 3,50
1,0;2024/03/16;23:53:00;;;Insulin: 3,50
2,0;2024/03/16;23:53:00;190;;Meal: 40,00grams

-------;Device;Sensor;-------
{CARELINK_HEADER}3,0;2024/03/17;00:00:00;;144;
4,0;2024/03/16;23:55:00;;126;
5,0;2024/03/16;23:50:00;;108;
""",
    "entries.json": json.dumps(
        [
            {"date": 1000 * (EPOCH + 300 * n - 3600), "utcOffset": 60, "sgv": GLUCOSE[n]}
            for n in (2, 1, 0)
        ]
        + [{"date": 1000 * EPOCH, "type": "mbg", "mbg": 300}]
        + [{"created_at": "2024-03-16T22:53:00Z", "utcOffset": 60, "carbs": 40, "insulin": 3.5}]
    ),
    "559-ws-training.xml": """<patient id="1"><glucose_level>
<event ts="16-03-2024 23:50:00" value="108"/><event ts="16-03-2024 23:55:00" value="126"/>
<event ts="17-03-2024 00:00:00" value="144"/></glucose_level>
<finger_stick><event ts="16-03-2024 23:52:00" value="300"/></finger_stick>
<bolus><event ts_begin="16-03-2024 23:53:00" ts_end="16-03-2024 23:53:00" dose="3.5"/></bolus>
<meal><event ts="16-03-2024 23:53:00" type=" " carbs="40"/></meal><sleep/></patient>""",
    "plain.tsv.gz": "Timestamp\tGlucose\tCarbs\tInsulin\n16 Mar 2024 23:50\t108\t\t\n"
    "16 Mar 2024 23:53\t\t40\t3.5\n16 Mar 2024 23:55\t126\t\t\n17 Mar 2024 0:00\t144\t\t\n",
}


def read(folder, files, **site):
    (folder / "cgm" / "p1").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        content = text if isinstance(text, bytes) else text.encode()
        packed = gzip.compress(content) if name.endswith(".gz") else content
        (folder / "cgm" / "p1" / name).write_bytes(packed)
    report = ReadReport(file="")
    return read_traces(folder, SiteSettings(**site), report).get("p1"), report


def plain(times, values):
    return pd.DataFrame({"timestamp": times, "glucose": values}).to_csv(index=False)


@pytest.mark.parametrize("names", [*([name] for name in SAMPLES), list(SAMPLES)])
def test_each_format_alone_and_all_overlapping(tmp_path, names):
    trace, report = read(tmp_path, {name: SAMPLES[name] for name in names})
    assert as_text(trace.clock).tolist() == TIMES
    assert trace.glucose.round().tolist() == GLUCOSE
    events = {kind: (t.tolist(), own.tolist()) for kind, (t, own) in trace.events.items()}
    assert events == {"carbs": ([EPOCH + 180], [40]), "insulin": ([EPOCH + 180], [3.5])}
    assert not report.skipped
    assert sum(report.dropped.values()) == 3 * (len(names) - 1)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M",
        "%Y/%m/%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%d.%m.%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%-m/%-d/%y %-H:%M",
        "%m-%d-%Y %I:%M %p",
        "%b %d, %Y, %-I:%M:%S\u202f%p",
        "%A, %d %B %Y %H:%M",
        "%d-%b-%y %H:%M",
    ],
)
def test_spellings_of_time(tmp_path, spelling):
    trace, _ = read(tmp_path, {"a.csv": plain(pd.to_datetime(TIMES).strftime(spelling), GLUCOSE)})
    assert as_text(trace.clock).tolist() == TIMES


def test_counted_times_and_a_time_zone(tmp_path):
    seconds = EPOCH + np.array([0, 300, 600])
    for cells in (seconds, 1000 * seconds, 25569 + seconds / 86400):
        assert as_text(read(tmp_path, {"a.csv": plain(cells, GLUCOSE)})[0].clock).tolist() == TIMES
    trace, _ = read(tmp_path, {"a.csv": plain(seconds, GLUCOSE)}, timezone="Asia/Tokyo")
    assert as_text(trace.clock)[0] == "2024-03-17T08:50:00"


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_midnight_settles_the_order_of_day_and_month(tmp_path, spelling):
    times = pd.date_range("2024-02-03 20:00", periods=40, freq="15min")
    trace, _ = read(tmp_path, {"a.csv": plain(times.strftime(spelling), 100)})
    assert as_text(trace.clock)[-1] == "2024-02-04T05:45:00"


def test_dates_that_nothing_settles_stop_and_name_the_setting(tmp_path):
    files = {"a.csv": plain(["03/02/2024 10:00", "03/02/2024 10:05"], 100)}
    with pytest.raises(fedmedi.InputError, match=r"a\.csv.*'03/02/2024'.*date_order"):
        read(tmp_path, files)
    for order, day in (("day-first", "2024-02-03"), ("month-first", "2024-03-02")):
        assert read(tmp_path, files, date_order=order)[1].cgm["p1"].first.startswith(day)
    with pytest.raises(fedmedi.InputError, match="unlike other dates"):
        read(tmp_path, {"a.csv": plain(["13/02/2024 10:00", "02/14/2024 10:05"], 100)})


def test_low_and_high_are_the_sensors_limits_also_in_mmol(tmp_path):
    trace, report = read(tmp_path, {"a.csv": plain(TIMES, ["Low", "5.5", "HIGH"])})
    assert trace.glucose.round().tolist() == [40, 99, 400]
    assert len(report.converted) == 2


@pytest.mark.parametrize("order", ["as worn", "newest first", "by the clock", "two files"])
def test_a_repeated_hour_keeps_its_readings_in_their_true_order(tmp_path, order):
    utc = pd.date_range("2024-10-26 22:00", periods=96, freq="5min", tz="UTC")
    rows = pd.DataFrame({"timestamp": utc.tz_convert("Europe/Berlin").tz_localize(None)})
    rows["glucose"] = 100 + np.arange(96)
    parts = {
        "as worn": [rows],
        "newest first": [rows[::-1]],
        "by the clock": [rows.sort_values("timestamp", kind="stable")],
        "two files": [rows[40:], rows[:70]],
    }
    files = {f"{n}.csv": part.to_csv(index=False) for n, part in enumerate(parts[order])}
    trace, _ = read(tmp_path / "first", files)
    again, _ = read(tmp_path / "second", {"a.csv": trace.table().to_csv(index=False)})
    for own in (trace, again):
        assert own.glucose.tolist() == rows["glucose"].tolist()
        assert set(np.diff(own.time)) == {300}
        assert own.clock.tolist() == (rows["timestamp"].astype("M8[s]").astype(int)).tolist()


@pytest.mark.parametrize("order", [np.r_[:60, 40:96], np.r_[:50, 54:60, 50:54, 60:96], None])
def test_repeated_late_or_shuffled_rows_are_no_clock_change(tmp_path, order):
    order = np.random.default_rng(0).permutation(96) if order is None else order
    times = pd.date_range("2024-05-20", periods=96, freq="5min")
    trace, _ = read(tmp_path, {"a.csv": plain(times[order], 100 + order)})
    assert trace.glucose.tolist() == list(range(100, 196))
    assert np.array_equal(trace.time, trace.clock)


def test_a_pumps_rates_become_units_delivered(tmp_path):
    xml = SAMPLES["559-ws-training.xml"].replace(
        "<sleep/>",
        """<basal><event ts="16-03-2024 20:00:00" value="1.2"/></basal><temp_basal>
        <event ts_begin="16-03-2024 23:55:00" ts_end="17-03-2024 00:10:00" value="0"/></temp_basal>
        <sleep><event ts_begin="17-03-2024 00:30:00" ts_end="17-03-2024 00:00:00"/></sleep>""",
    )
    events = read(tmp_path, {"a.xml": xml})[0].events
    assert events["basal"][1].tolist() == [0.2, 0.1]
    assert as_text(events["sleep"][0]).tolist() == [TIMES[2], "2024-03-17T00:15:00"]


def test_unreadable_exports_are_named_and_the_rest_is_used(tmp_path):
    bad = {
        "report.pdf": b"%PDF-1.4\n\xff\xfe\x00\x81",
        "empty.csv": "",
        "cut.json": SAMPLES["entries.json"][:50],
        "numbers.json": "[1, 2]",
        "entity.xml": '<!DOCTYPE p [<!ENTITY a "b">]><patient>&a;</patient>',
        "broken.xlsx": b"PK\x03\x04",
        "unit.csv": "timestamp,glucose (mg/dL)\n2024-01-01 10:00,5.5\n",
        "times.csv": plain(["noon", "later", "soon"], 100),
    }
    trace, report = read(tmp_path, bad | {"good.csv": SAMPLES["libre.csv"], ".DS_Store": "x"})
    assert trace.glucose.tolist() == GLUCOSE
    assert sorted(report.skipped) == sorted(str(tmp_path / "cgm" / "p1" / name) for name in bad)


def test_time_in_range_gmi_and_variability(tmp_path, capsys):
    values = np.array([50, 69, 70, 100, 150, 180, 181, 260])
    read(tmp_path, {"a.csv": plain(pd.date_range("2024-05-20", periods=8, freq="15min"), values)})
    assert (
        fedmedi_here(capsys, "data", "glucose", tmp_path, "--out", tmp_path / "o.csv").status == 0
    )
    [row] = pd.read_csv(tmp_path / "o.csv").to_dict("records")
    shares = [row[n] for n in ("below_54", "below_70", "time_in_range", "above_180", "above_250")]
    assert shares == [12.5, 25, 50, 25, 12.5]
    assert (row["patient_id"], row["readings"], row["mean"], row["gmi"]) == ("p1", 8, 132.5, 6.48)
    assert row["cv"] == pytest.approx(100 * values.std(ddof=1) / 132.5, abs=0.01)


@needs_public_data
@pytest.mark.parametrize(
    ("name", "readings", "first"),
    [
        ("dexcom_clarity/g5_mgdl_tab.txt", 1411, "2018-11-01"),
        ("libreview/librepro_us_mgdl_ampm_01.csv", 1339, "2021-03-20T17:38"),
        ("libreview/old_2018_layout_mgdl.csv", 1337, "2018-08-01T12:00"),
        ("libreview/libre3_en_mgdl_dayfirst_SYNTHETIC.csv", 4305, "1961-04-12T22:30"),
        ("nightscout/entries.json", 1000, "2026-03-31T10:27:20"),
    ],
)
def test_real_exports(tmp_path, name, readings, first):
    path = PUBLIC_DATA / "device_exports" / name
    _, report = read(tmp_path, {path.name: path.read_bytes()})
    assert report.cgm["p1"].readings + sum(report.dropped.values()) == readings
    assert report.cgm["p1"].first.startswith(first)


def worn(start, values, layout="%Y-%m-%dT%H:%M:%S"):
    return plain(pd.date_range(start, periods=len(values), freq="5min").strftime(layout), values)


def test_a_recording_that_settles_its_own_dates_outranks_the_setting(tmp_path):
    us, eu = "%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M"
    files = {
        "runs through midnight.csv": worn("2024-04-01 23:50", [100] * 4, us),
        "after the twelfth.csv": worn("2024-04-20 10:00", [100], us),
        "unsettled.csv": worn("2024-05-03 10:00", [100], eu),
    }
    days = as_text(read(tmp_path, files, date_order="day-first")[0].clock).astype("U10").tolist()
    assert days == ["2024-04-01"] * 2 + ["2024-04-02"] * 2 + ["2024-04-20", "2024-05-03"]


def test_a_table_of_several_patients_is_never_read_as_one(tmp_path):
    table = pd.DataFrame({"Patient ID": ["a", "a", "b"], "timestamp": TIMES, "glucose": GLUCOSE})
    trace, report = read(tmp_path, {"all.csv": table.to_csv(index=False)})
    assert trace is None
    assert "holds 2 patients" in str(report.skipped)
    assert len(read(tmp_path, {"all.csv": table[:2].to_csv(index=False)})[0].glucose) == 2


@pytest.mark.parametrize(("others", "readable"), [(["__MACOSX/._a.csv"], True), (["b.csv"], False)])
def test_a_zip_is_read_whole_or_not_at_all(tmp_path, others, readable):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in others:
            archive.writestr(name, plain(TIMES[:1], GLUCOSE[:1]))
        archive.writestr("a.csv", plain(TIMES, GLUCOSE))
    trace, report = read(tmp_path, {"export.zip": content.getvalue()})
    assert (trace.glucose.tolist() == GLUCOSE) if readable else "2 files" in str(report.skipped)


@pytest.mark.parametrize(("second", "readings"), [(101, 200), (110, 101), (150, None)])
def test_overlapping_exports_that_disagree_are_never_interleaved(tmp_path, second, readings):
    files = {
        "a.csv": worn("2024-03-16 00:00", [100] * 100),
        "b.csv": worn("2024-03-16 00:02", [second] * 100),
    }
    trace, report = read(tmp_path, files)
    assert (trace and len(trace.glucose)) == readings
    assert ("differ by 50%" in str(report.skipped)) == (readings is None)


def test_nightscout_dates_in_seconds(tmp_path):
    entries = json.dumps([{"date": EPOCH, "sgv": 99}, {"date": 1000 * (EPOCH + 300), "sgv": 99}])
    assert as_text(read(tmp_path, {"entries.json": entries})[0].clock).tolist() == TIMES[:2]
