"""Libraries that only some features need."""

from importlib.util import find_spec

from fedvambn_shared.errors import FedvambnError


def require(module: str, feature: str, extra: str) -> None:
    if find_spec(module) is None:
        raise FedvambnError(
            f"{feature} needs {module}. In your clone of fedvambn, run: pip install '.[{extra}]'"
        )
