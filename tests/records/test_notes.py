import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import fedmedi
from fedmedi import statistics
from fedmedi.config.records import Notes
from fedmedi.config.study import Study
from fedmedi.errors import InputError
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.notes import encoder, inputs
from fedmedi.modalities.notes.language import Language
from fedmedi.models.network import Network
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples, head_outputs
from fedmedi.training.loop import Trainer
from fedmedi_study.simulated_records import write_stays
from support import pooled_model, read_folder, site_folder, tiny_text_encoder

pytestmark = pytest.mark.usefixtures("text_encoder")

STUDY = '[tasks.death]\nlabel = "died"\ninputs = ["notes"]\n'


def notes_folder(path, notes, settings=""):
    site_folder(path, "patient_id,died\np1,0\np2,1\np3,0\n", STUDY + settings)
    (path / "notes.csv").write_text("patient_id,time,text\n" + notes)
    return path


def test_notes_are_read_whole_in_order_and_written_back_as_text(tmp_path):
    notes = (
        'p1,5,"Two\n  lines, ""quoted"""\np1,1,=1+1\np1,1,=1+1\np2,2,\np2,48.1,Late\np3,-2,- ER\n'
    )
    cohort = read_folder(notes_folder(tmp_path / "first", notes))
    expected = [["=1+1", 'Two lines, "quoted"'], None, ["- ER"]]
    assert [own and own.texts.tolist() for own in cohort.inputs["notes"]] == expected
    assert cohort.report.dropped.items() >= {"empty notes": 1, "repeated notes": 1}.items()
    cohort.write(tmp_path / "second")
    assert ",'=1+1" in (tmp_path / "second" / "notes.csv").read_text()
    shutil.copy(tmp_path / "first" / "study.toml", tmp_path / "second")
    again = read_folder(tmp_path / "second").inputs["notes"]
    assert [own and own.texts.tolist() for own in again] == expected


@pytest.mark.parametrize(
    ("notes", "cause"),
    [
        ("p1,1," + "a" * 200_001, "over 200,000 letters"),
        ("".join(f"p1,1,{n}\n" for n in range(1001)), "over 1,000 notes"),
    ],
    ids=["long", "many"],
)
def test_notes_past_the_limits_are_refused(tmp_path, notes, cause):
    with pytest.raises(InputError, match=cause):
        read_folder(notes_folder(tmp_path, notes))


def test_the_end_of_a_long_note_counts():
    settings, start = Notes(tokens=16), "a b c " * 40
    ids, sources = Language.find(settings).chunks([start + "x", "y"])
    assert sources.tolist() == [0] * 9 + [1]
    assert (ids > 4).sum() == 122
    first, second = inputs.vectors(settings, [start + "x", start + "z"]).astype(float)
    assert 0 < np.linalg.norm(first - second) < 0.2 * np.linalg.norm(first)


def test_a_frozen_encoder_reads_each_note_once(monkeypatch):
    first = inputs.vectors(Notes(), ["seen once", "and this"])
    monkeypatch.setattr(Language, "network", lambda *_: pytest.fail("it was loaded again"))
    assert (inputs.vectors(Notes(), ["and this", "seen once"]) == first[::-1]).all()


def test_another_text_encoder_is_refused(stays, tmp_path, monkeypatch):
    model, notes = fedmedi.load(stays.run), MODALITIES["notes"]
    charts = read_folder(stays.data).inputs["notes"]
    ours = notes.count(model.study, charts)["encoder"]
    monkeypatch.setenv("FEDMEDI_TEXT_ENCODER", str(tiny_text_encoder(tmp_path, seed=1)))
    with pytest.raises(InputError, match="not the text encoder that the model was trained with"):
        model.predict(stays.data, "conditions")
    with pytest.raises(InputError, match="different copies"):
        notes.fit(model.study, {"encoder": 2 * ours + notes.count(model.study, charts)["encoder"]})


@pytest.mark.parametrize(
    ("settings", "cause"), [({"width": 100}, "width = 384"), ({"tokens": 600}, "tokens = 512")]
)
def test_settings_that_do_not_fit_the_encoder_are_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        inputs.vectors(Notes(**settings), [f"a new note for {cause}"])


def test_the_text_encoder_is_tuned_in_the_first_rounds_and_then_frozen(tmp_path, monkeypatch):
    notes = "p1,1,well\np2,2," + "very ill " * 9 + "\np3,3,at home\n"
    cohort = read_folder(notes_folder(tmp_path, notes, "[notes]\ntuning_rounds = 2\ntokens = 32"))
    study = cohort.study
    fitted = statistics.fit(study, statistics.count(study, cohort))
    network, examples = (
        Network.at_start(study, study.architecture),
        Examples.prepare(cohort, fitted, study.architecture),
    )
    own = network.encoder_of["notes"]
    batch = torch.from_numpy(examples.groups[0].feeds["notes"].fetch(np.array([1]), None))
    with torch.no_grad():
        chunks = own.eval().embed(batch, "death")[0]
    frozen = inputs.vectors(study.notes, [cohort.inputs["notes"][1].texts[0]])[0]
    assert (chunks[:, 1] @ chunks[:, 2:]).numpy() == pytest.approx(frozen, abs=0.05)

    moves, runs, run = [], [], encoder.chunk_vectors
    monkeypatch.setattr(encoder, "chunk_vectors", lambda *given: runs.append(1) or run(*given))
    for number in range(1, 6):
        before = torch.nn.utils.parameters_to_vector(own.text.parameters()).detach()
        Trainer(study, fitted.readouts, Device(), round=number).train(network, examples, number)
        after = torch.nn.utils.parameters_to_vector(own.text.parameters()).detach()
        moves.append(float((after - before).abs().max()))
    assert moves[1] == pytest.approx(study.notes.tuning_rate, rel=0.05)
    assert moves[2:] == [0, 0, 0]
    words = Language.find(study.notes).network().get_input_embeddings().weight
    assert torch.equal(own.text.get_input_embeddings().weight, words)
    assert len(runs) == 3


def test_the_paper_preset_names_its_encoder_and_its_schedule():
    content = {"model": {"preset": "paper"}, "tasks": {"t": {"label": "y", "inputs": ["notes"]}}}
    study = Study.model_validate(content)
    assert (study.notes.encoder, study.notes.tokens) == ("yikuan8/Clinical-Longformer", 1024)
    assert (study.training.learning_rate, study.training.batch_size) == (4e-4, 32)
    with pytest.raises(ValueError, match="tuning_rounds = 0"):
        Study.model_validate(content | {"privacy": {"epsilon": 3}})


def test_a_federation_finds_the_signal_in_a_note_s_time(stays):
    found = fedmedi.load(stays.run).predict(stays.split / "test", "deterioration")
    patients = pd.read_csv(stays.split / "test" / "patients.csv")
    assert roc_auc_score(patients["deteriorated"], found["probability"]) > 0.8


def test_without_time_attention_a_note_s_time_changes_nothing(tmp_path):
    write_stays(tmp_path, 60, seed=2)
    with (tmp_path / "study.toml").open("a") as study:
        study.write("[notes]\ntime_attention = false\n")
    model, cohort = pooled_model(tmp_path, 2), read_folder(tmp_path)
    sooner = cohort.inputs["notes"].copy()
    sooner[:] = [own and replace(own, hours=own.hours / 2) for own in sooner]
    outputs = [
        head_outputs(
            model.network, Examples.prepare(own, model.description, model.description.architecture)
        )["deterioration"]
        for own in (cohort, replace(cohort, inputs=cohort.inputs | {"notes": sooner}))
    ]
    assert np.nanstd(outputs[0]) > 0
    np.testing.assert_array_equal(*outputs)


def test_each_label_is_found_in_its_own_stream(stays):
    model, folder = fedmedi.load(stays.run), stays.split / "test"
    found, truth = model.predict(folder, "conditions"), pd.read_csv(folder / "patients.csv")
    for name in ("sepsis", "bleeding"):
        [column] = [own for own in found if own.endswith(name) and own.startswith("p")]
        known = found[column].notna()
        assert (
            roc_auc_score(truth["conditions"][known].str.contains(name), found[column][known])
            > 0.85
        )


def test_a_stay_with_no_notes_or_no_labs_gets_a_prediction(stays):
    inputs, model = read_folder(stays.data).inputs, fedmedi.load(stays.run)
    assert not inputs["labs"].astype(bool).all()
    assert not inputs["notes"].astype(bool).all()
    assert model.predict(stays.data, "deterioration")["probability"].between(0, 1).all()
    for name in ("labs", "notes"):
        alone = model.predict({name: pd.read_csv(stays.data / f"{name}.csv")}, "deterioration")
        assert alone["probability"].notna().sum() == inputs[name].astype(bool).sum()
