"""Learn a conditional-Gaussian network from sufficient statistics."""

from fedvambn_server.search.bic import Bic
from fedvambn_server.search.fit import fit_network, learn_network
from fedvambn_server.search.statistics import Discrete, Gaussian, Statistics
from fedvambn_server.search.tabu import tabu_search

__all__ = [
    "Bic",
    "Discrete",
    "Gaussian",
    "Statistics",
    "fit_network",
    "learn_network",
    "tabu_search",
]
