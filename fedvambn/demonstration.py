"""The whole path on a simulated trial: three sites, one private fit, virtual patients."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from fedvambn.fitting import fit
from fedvambn.model import Model
from fedvambn_client.reading import read_cohort
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.fidelity import effect_size, errors
from fedvambn_shared.files import atomic_path
from fedvambn_shared.progress import Progress, unwatched
from fedvambn_shared.simulation import parkinsons_trial
from fedvambn_shared.table import write_csv

_VIRTUAL_PATIENTS = 20_000
_FILES = ("study.toml", "data.csv", "model.vambn", "virtual.csv")


@dataclass(frozen=True, repr=False)
class Demo:
    """`real` holds the simulated trial's patients; `figures` sets them beside the virtual ones."""

    model: Model
    real: pd.DataFrame
    virtual: pd.DataFrame
    figures: pd.DataFrame
    errors: dict[str, float]

    def __repr__(self) -> str:
        return f"A simulated trial. {self.model.promise()}\n{self.figures.round(2)}"


def demo(
    epsilon: float = 3.0,
    out: Path | str | None = None,
    progress: Progress = unwatched,
) -> Demo:
    """The folder `out` receives study.toml, data.csv, model.vambn and virtual.csv."""
    paths = [] if out is None else _fresh_paths(Path(out))
    trial = parkinsons_trial()
    study, real = trial.study, trial.table()
    model = fit(study, real, epsilon=epsilon, split_by="site", progress=progress)
    virtual = model.sample(_VIRTUAL_PATIENTS)
    if paths:
        with atomic_path(paths[0]) as part:
            fields = study.model_dump(exclude_defaults=True)
            part.write_text(tomli_w.dumps(fields), encoding="utf-8")
        write_csv(study, [real], paths[1])
        model.save(paths[2])
        write_csv(study, [virtual], paths[3])
    drawn = read_cohort(study, virtual, clip=list(study.variables))
    figures = pd.DataFrame({"real": _figures(trial.cohort), "virtual": _figures(drawn)})
    return Demo(model, real, virtual, figures, errors(trial.cohort, drawn))


def _fresh_paths(folder: Path) -> list[Path]:
    paths = [folder / name for name in _FILES]
    if taken := [path for path in paths if path.exists()]:
        raise FedvambnError(
            f"{taken[0]} exists, and the demo will not replace it. Use a new folder."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FedvambnError(f"Cannot make {folder}: {error.strerror}. Name another.") from error
    return paths


def _figures(cohort: Cohort) -> dict[str, float]:
    wide = pd.DataFrame(cohort.values, columns=[column.label for column in cohort.study.columns])
    before, after = wide["motor_score@M0"], wide["motor_score@M24"]
    on_motor, on_care = (effect_size(cohort, effect)[0] for effect in cohort.study.effects)
    return {
        "Age, mean": wide["age"].mean(),
        "Men, %": 100 * wide["sex"].mean(),
        "Levodopa dose of 0, %": 100 * np.mean(wide["levodopa_dose"].dropna() == 0),
        "Motor score at month 0, mean": before.mean(),
        "Motor score at month 24, mean": after.mean(),
        "Motor score at month 24, SD": after.std(),
        "Seen at month 24, %": 100 * cohort.attended[:, -1].mean(),
        "Correlation: motor score, month 0 and 24": before.corr(after, "spearman"),
        "Correlation: motor score and brain scan": before.corr(wide["putamen@M0"], "spearman"),
        "Drug effect: motor score at month 24": on_motor,
        "Drug effect: needs daily care, % points": 100 * on_care,
    }
