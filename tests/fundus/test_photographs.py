"""Reading, checking and preparing photographs."""

import io
import shutil

import cv2
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image

import fedmedi
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.split import plan_split, write_split
from fedmedi.modalities.fundus import backbone, features, pixels
from fedmedi.modalities.fundus.decoding import decode
from fedmedi_server.config import ServerConfig, read_folders
from fedmedi_study.simulated import simulated_retina
from support import PUBLIC_DATA, needs_public_data, tiny_backbone

TASK = {"kind": "ordinal", "label": "dr_grade", "values": [0, 1, 2, 3, 4], "inputs": ["fundus"]}
STUDY = Study.model_validate({"tasks": {"retinopathy": TASK}})


def retina(seed, grade=2):
    return simulated_retina(grade, np.random.default_rng(seed))


def encoded(rgb, kind="PNG", **options):
    content = io.BytesIO()
    if kind == "DICOM":
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(rgb, "RGB", 8)
        dataset.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
        dataset.save_as(content, enforce_file_format=True)
    else:
        Image.fromarray(rgb).save(content, kind, **options)
    return content.getvalue()


def folder_of(folder, files, grades=0, patients=None):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if content is not None:
            (folder / name).write_bytes(content)
    rows = {"image": list(files), "patient_id": patients or list(files), "dr_grade": grades}
    pd.DataFrame(rows).to_csv(folder / "fundus.csv", index=False)
    return folder


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "DICOM"])
def test_lossless_formats_give_the_same_pixels(kind):
    assert np.array_equal(decode(encoded(retina(0), kind), 300), retina(0))


def test_a_full_size_frame_is_cropped_to_the_same_field_of_view():
    frame = np.zeros((2848, 4288, 3), np.uint8)
    frame[124:2724, 700:3300] = cv2.resize(retina(0), (2600, 2600))
    cv2.putText(frame, "OD 45", (3500, 300), cv2.FONT_HERSHEY_SIMPLEX, 6, (255, 255, 255), 20)
    small, large = (
        pixels.field_of_view(own)[0] for own in (retina(0), decode(encoded(frame, "JPEG"), 336))
    )
    assert np.abs(small.astype(int) - large).mean() < 4


def test_augmentation_stays_within_the_published_ranges():
    dot = np.full((224, 224, 3), 100, np.uint8)
    dot[110:114, 160:164] = 200
    views = [pixels.augment(dot, np.random.default_rng(seed))[..., 0] for seed in range(300)]
    light = np.array([view[112, 112] for view in views]) / 100
    y, x = np.array([np.argwhere(v > 1.5 * v[112, 112]).mean(axis=0) - 111.5 for v in views]).T
    for found, low, high in ((light, 0.8, 1.2), (np.hypot(x, y) / 50, 0.9, 1.1)):
        assert (found.min(), found.max()) == pytest.approx((low, high), abs=0.02)
    assert np.degrees(np.arctan(np.abs(y / x))).max() == pytest.approx(15, abs=1)
    assert 0.4 < (x < 0).mean() < 0.6


def test_bad_images_are_named_and_get_no_grade_and_the_rest_is_used(multimodal, tmp_path, caplog):
    good = retina(1)
    ungradable = {
        "too dark": good // 10,
        "overexposed": cv2.convertScaleAbs(good, alpha=4),
        "too blurred": cv2.GaussianBlur(good, (0, 0), 8),
        "too small": cv2.resize(good, (60, 60)),
        "not a colour photograph of a retina": good[..., [1, 1, 1]],
    }
    enormous = io.BytesIO()
    Image.new("1", (20_000, 20_000)).save(enormous, "PNG")
    unreadable = {
        "cut.jpg": encoded(good, "JPEG")[:3000],
        "text.png": b"hello",
        "enormous.png": enormous.getvalue(),
        "lost.png": None,
    }
    files = {f"{n}.png": encoded(own) for n, own in enumerate(ungradable.values())} | unreadable
    folder = folder_of(tmp_path, files | {"good.dcm": encoded(good, "DICOM")})
    table = fedmedi.load(multimodal.run).predict(folder, "retinopathy")
    assert list(table) == ["patient_id", "image", *(f"p_{n}" for n in range(5)), "quality"]
    assert table["quality"].tolist() == ["ungradable"] * 5 + ["unreadable"] * 4 + ["gradable"]
    assert table.filter(like="p_").sum(axis=1).tolist() == pytest.approx([0] * 9 + [1])
    assert table["p_0"][:9].isna().all()
    for name, reason in zip(
        files, [*ungradable, "damaged", "damaged", "megapixels", "no such"], strict=True
    ):
        assert any(name in line and reason in line for line in caplog.messages), name


def test_copies_count_once_and_never_cross_a_split(tmp_path):
    files = {f"{seed}.png": encoded(retina(seed)) for seed in range(45)}
    files |= {f"{n}.jpg": encoded(cv2.resize(retina(n), (500, 500)), "JPEG") for n in range(20)}
    grades = [1] * 45 + [1] * 19 + [3]
    cohort = read_cohort(STUDY, folder_of(tmp_path / "data", files, grades))
    assert sorted(cohort.report.dropped.values()) == [2, 19]
    write_split(plan_split(STUDY, cohort, 1, 0.5), tmp_path / "split")
    written = pd.concat(map(pd.read_csv, (tmp_path / "split").rglob("fundus.csv")))
    eyes = written["patient_id"].str[:-4].astype(int)
    assert sorted(eyes) == list(range(45))
    assert eyes[written["dr_grade"].isna()].tolist() == [19]


def test_one_patients_similar_photographs_keep_their_own_grades(tmp_path):
    first, later = encoded(retina(0)), encoded(retina(0), "JPEG")
    folder = folder_of(tmp_path, {"a": first, "b": later, "c": first}, [1, 3, 1], ["p"] * 3)
    np.testing.assert_array_equal(
        read_cohort(STUDY, folder).labels["retinopathy"].ravel(), [1, 3, np.nan]
    )


def test_the_server_refuses_a_test_image_that_is_also_for_validation(tmp_path):
    validation = folder_of(tmp_path / "v", {"a.png": encoded(retina(0))})
    test = folder_of(
        tmp_path / "t", {"b.png": encoded(retina(1)), "c.jpg": encoded(retina(0), "JPEG")}
    )
    with pytest.raises(fedmedi.InputError, match=r"c\.jpg: has a copy among the validation"):
        read_folders(STUDY, ServerConfig(tmp_path, tmp_path, tmp_path, validation, test))


def test_the_cache_is_private_keyed_by_content_and_spares_the_backbone(
    multimodal, tmp_path, monkeypatch
):
    monkeypatch.setenv("FEDMEDI_CACHE", str(tmp_path / "cache"))
    model = fedmedi.load(multimodal.run)

    def risk(name, seed):
        folder = folder_of(tmp_path / "data", {name: encoded(retina(seed))})
        return model.predict(folder, "retinopathy")["p_0"].item()

    first = risk("a.png", 1)
    assert risk("a.png", 2) != first
    monkeypatch.setattr(features, "_load", lambda *_: pytest.fail("the backbone was loaded"))
    assert risk("renamed.png", 1) == first
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "cache").rglob("*")} == {
        0o700,
        0o600,
    }


def test_another_backbone_than_the_models_is_refused(multimodal, tmp_path, monkeypatch):
    folder, model = folder_of(tmp_path, {"a.png": encoded(retina(1))}), fedmedi.load(multimodal.run)
    monkeypatch.setenv(backbone.OVERRIDE, str(tiny_backbone(tmp_path / "other", seed=1)))
    with pytest.raises(fedmedi.InputError, match="not the backbone that this model was trained"):
        model.predict(folder, "retinopathy")
    (tmp_path / "lacking").mkdir()
    monkeypatch.setenv(backbone.OVERRIDE, str(tmp_path / "lacking"))
    with pytest.raises(fedmedi.InputError, match=r"has no model\.safetensors"):
        model.predict(folder, "retinopathy")


@needs_public_data
def test_real_full_size_photographs_are_gradable_and_distinct(tmp_path):
    shutil.copytree(PUBLIC_DATA / "idrid" / "originals", tmp_path, dirs_exist_ok=True)
    cohort = read_cohort(
        STUDY, folder_of(tmp_path, dict.fromkeys(p.name for p in tmp_path.iterdir()))
    )
    assert cohort.report.tasks["retinopathy"].labelled == 5
