"""Find the graph of a conditional-Gaussian network from sufficient statistics."""

from fedvambn_server.search.bic import Bic
from fedvambn_server.search.statistics import Discrete, Gaussian, Statistics
from fedvambn_server.search.tabu import tabu_search
from fedvambn_server.search.together import search_together

__all__ = ["Bic", "Discrete", "Gaussian", "Statistics", "search_together", "tabu_search"]
