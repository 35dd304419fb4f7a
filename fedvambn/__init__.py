"""Differentially private virtual patients from hospitals that never pool their data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedvambn import coordinator as coordinator
    from fedvambn import estimators as estimators
    from fedvambn import site as site
    from fedvambn.auditing.mechanism import audit as audit
    from fedvambn.auditing.membership import audit_membership as audit_membership
    from fedvambn.checking import check as check
    from fedvambn.demonstration import demo as demo
    from fedvambn.drafting import draft as draft
    from fedvambn.fitting import fit as fit
    from fedvambn.forecasting import forecast as forecast
    from fedvambn.model import Model as Model
    from fedvambn.model import load as load
    from fedvambn.questions.effects import combine as combine
    from fedvambn.reporting import report as report
    from fedvambn_client.reading import join as join
    from fedvambn_shared.errors import FedvambnError as FedvambnError
    from fedvambn_shared.simulation import simulate as simulate
    from fedvambn_shared.study import Study as Study
    from fedvambn_shared.study import load_study as load_study

# Imported on first use, so that the command line starts without pandas or torch.
_HOMES = {
    "FedvambnError": "fedvambn_shared.errors",
    "Model": "fedvambn.model",
    "Study": "fedvambn_shared.study",
    "audit": "fedvambn.auditing.mechanism",
    "audit_membership": "fedvambn.auditing.membership",
    "check": "fedvambn.checking",
    "combine": "fedvambn.questions.effects",
    "demo": "fedvambn.demonstration",
    "draft": "fedvambn.drafting",
    "fit": "fedvambn.fitting",
    "forecast": "fedvambn.forecasting",
    "join": "fedvambn_client.reading",
    "load": "fedvambn.model",
    "load_study": "fedvambn_shared.study",
    "report": "fedvambn.reporting",
    "simulate": "fedvambn_shared.simulation",
}
_MODULES = ("coordinator", "estimators", "site")
__all__ = list(_HOMES)  # without the modules: `site` would hide the standard library's


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*_HOMES, *_MODULES]
