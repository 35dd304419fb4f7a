"""The demo: a made-up trial in early Parkinson's disease. No figure in it describes real people."""

from fedvambn_shared.simulation.blueprint import Blueprint, Item, Link, Panel, Rule
from fedvambn_shared.simulation.shapes import Bell, Choice, Count, Grades, Skewed, yes_no
from fedvambn_shared.simulation.trial import Trial, run

_VISITS = ("M0", "M6", "M12", "M24")

_DEMOGRAPHICS = Panel(
    "demographics",
    "baseline",
    (
        Item("age", Bell(64, 9, (30, 90), skew=-0.15), (0.9,), label="Age", unit="years"),
        Item("sex", Grades({"female": 0.36, "male": 0.64}), (0.1,), label="Sex"),
        Item("education", Bell(14, 3, (4, 26), heap=4), (-0.25,), gaps=0.03, unit="years"),
    ),
)
_HISTORY = Panel(
    "history",
    "history",
    (
        Item("duration", Skewed(2.5, 0.55, (0.1, 20)), (0.8,), label="Time ill", unit="years"),
        Item("on_levodopa", yes_no(0.55), (0.75,), label="Takes levodopa"),
        Item(
            "levodopa_dose",
            Skewed(300, 0.4, (0, 2000), decimals=0, zeros=0.01, heap=100),
            (0.6,),
            rule=Rule("on_levodopa", when_zero=True),
            label="Levodopa dose",
            unit="mg a day",
        ),
        Item(
            "subtype",
            Choice({"tremor": 0.6, "gait": 0.25, "mixed": 0.15}, (-0.3, 0.7, 0.0)),
            (0.5,),
            label="Motor subtype",
        ),
    ),
    links=(Link("demographics", "age", 0.3),),
)
_TREATMENT = Panel(
    "treatment", "treatment", (Item("arm", Grades({"placebo": 1, "drug": 1}), (0.0,)),)
)
_FLUID = Panel(
    "fluid",
    "biomarker",
    (
        Item("nfl", Skewed(12, 0.4, (1, 150)), (0.9,), label="Neurofilament light", unit="pg/mL"),
        Item("urate", Bell(5.2, 1.2, (1, 12), 1, skew=0.15), (-0.3,), 0.8, 0.05, unit="mg/dL"),
    ),
    links=(Link("demographics", "age", 0.55),),
    visits=("M0", "M12"),
    persistence=0.85,
    drift=0.3,
    skipped=0.12,
)
_MOTOR = Panel(
    "motor",
    "outcome",
    (
        Item("motor_score", Count(22, 0.12, 132), (0.92,), label="Motor score"),
        Item("stage", Grades({"1": 0.3, "2": 0.55, "3": 0.13, "4": 0.02}), (0.75,), label="Stage"),
        Item("falls", Count(1.5, 1.2, 40, zeros=0.5), (0.55,), gaps=0.04, label="Falls"),
    ),
    links=(Link("history", "duration", 0.45), Link("fluid", "nfl", 0.3, bend="threshold")),
    visits=_VISITS,
    persistence=0.88,
    drift=0.7,
    response=(0.0, -0.45),
)
_COGNITION = Panel(
    "cognition",
    "outcome",
    (Item("memory", Count(3, 0.25, 30, ceiling=True), (-0.9,), gaps=0.02, label="Memory score"),),
    links=(Link("demographics", "age", 0.35), Link("motor", "motor_score", 0.35)),
    visits=("M0", "M12", "M24"),
    drift=0.2,
)
_SCAN = Panel(
    "scan",
    "imaging",
    (Item("putamen", Skewed(0.8, 0.3, (0.1, 3), 2), (-0.95,), label="Putamen binding ratio"),),
    links=(Link("motor", "motor_score", 0.55, bend="saturating"),),
    visits=("M0", "M24"),
    persistence=0.9,
    drift=0.4,
    skipped=0.2,
)
_END = Panel(
    "end",
    "endpoint",
    (Item("needs_care", yes_no(0.12), (0.9,), label="Needs daily care"),),
    links=(Link("motor", "motor_score", 0.6), Link("cognition", "memory", -0.3)),
)

_BLUEPRINT = Blueprint(
    "simulated Parkinson's trial",
    _VISITS,
    (_DEMOGRAPHICS, _HISTORY, _TREATMENT, _FLUID, _MOTOR, _COGNITION, _SCAN, _END),
    sites={"north": 0.45, "south": 0.33, "west": 0.22},
    effects=(
        ("motor_score@M24", "arm", ("drug", "placebo")),
        ("needs_care", "arm", ("drug", "placebo")),
    ),
    severity="motor_score",
    dropout=0.05,
    skipped=0.04,
)


def parkinsons_trial(patients: int = 3000, seed: int = 0) -> Trial:
    return run(_BLUEPRINT, patients, seed)
