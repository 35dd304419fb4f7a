"""Learn a conditional-Gaussian network from sufficient statistics."""

from fedvambn_server.search.bic import Bic
from fedvambn_server.search.fit import fit_network, learn_network
from fedvambn_server.search.statistics import Discrete, Gaussian, Statistics
from fedvambn_server.search.tabu import tabu_search
from fedvambn_server.search.together import search_together

__all__ = [
    "Bic",
    "Discrete",
    "Gaussian",
    "Statistics",
    "fit_network",
    "learn_network",
    "search_together",
    "tabu_search",
]
