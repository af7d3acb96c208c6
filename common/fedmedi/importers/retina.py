"""Graded photographs of the retina: APTOS 2019, EyePACS and IDRiD."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedmedi.errors import InputError
from fedmedi.files import visible_files
from fedmedi.importers.dataset import Category, Dataset, Imported, SourceTable, files_named

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
# For each task: its label, and how many grades there are.
_TASKS = {"retinopathy": ("dr_grade", 5), "macular_edema": ("edema_risk", 3)}


@dataclass(frozen=True)
class GradedImages:
    name: str
    tables: str
    """The pattern of the files with the grades."""
    image_column: str
    grade_columns: Mapping[str, str]
    """By task."""
    patient: str = "(.+)"
    """Finds the patient in an image's name."""
    parts: tuple[str, ...] = ("",)
    """Sets that reuse names. Each word is in the name of a table and in its images' paths."""

    def read(self, source: Path) -> Imported:
        files = [path for path in visible_files(source) if path.suffix.lower() in _IMAGE_SUFFIXES]
        rows = pd.concat(
            self._read_table(table, source, files) for table in files_named(source, self.tables)
        )
        images = rows[rows["image"].notna()].drop_duplicates("image")
        if images.empty:
            raise InputError(f"{source}: holds none of the graded images. Unpack them there.")
        tasks = {
            task: {
                "kind": "ordinal",
                "label": label,
                "values": list(range(grades)),
                "inputs": ["fundus"],
            }
            for task, (label, grades) in _TASKS.items()
            if task in self.grade_columns
        }
        left_out = {"grades whose image is not there": int(rows["image"].isna().sum())}
        return Imported(
            images[["patient_id"]].drop_duplicates(), {}, tasks, left_out, images=images
        )

    def _read_table(self, path: Path, source: Path, files: list[Path]) -> pd.DataFrame:
        table = SourceTable.open(path, self.tables, self.image_column)
        part = next((word for word in self.parts if word in path.name.lower()), "")
        by_name = {
            file.stem: file for file in files if part in str(file.relative_to(source)).lower()
        }
        names = table.text(self.image_column)
        rows = table.read(
            {
                label: Category(self.grade_columns[task], {str(n): str(n) for n in range(grades)})
                for task, (label, grades) in _TASKS.items()
                if task in self.grade_columns
            }
        )
        prefix = f"{self.name}-{part}-" if part else f"{self.name}-"
        rows.insert(0, "patient_id", prefix + names.str.extract(self.patient)[0].fillna(names))
        rows.insert(0, "image", names.map(by_name))
        return rows


APTOS = Dataset(
    GradedImages("aptos", "train.csv", "id_code", {"retinopathy": "diagnosis"}).read,
    """APTOS 2019 Blindness Detection, Asia Pacific Tele-Ophthalmology Society and Aravind Eye
Hospital; graded by the organisers' clinicians. The Kaggle competition's rules apply.""",
)
EYEPACS = Dataset(
    GradedImages(
        "eyepacs", "trainLabels.csv*", "image", {"retinopathy": "level"}, "(.+)_(?:left|right)"
    ).read,
    """Diabetic Retinopathy Detection (2015), California Healthcare Foundation; images from EyePACS,
graded by clinicians. The Kaggle competition's rules apply.""",
)
IDRID = Dataset(
    GradedImages(
        "idrid",
        "*grading*labels.csv",
        "Image name",
        {"retinopathy": "Retinopathy grade", "macular_edema": "Risk of macular edema"},
        r"IDRiD_(\d+)",
        ("train", "test"),
    ).read,
    """Indian Diabetic Retinopathy Image Dataset (Porwal et al., Data 3(3):25, 2018), IEEE DataPort;
graded by the dataset's medical experts. CC BY 4.0.""",
)
