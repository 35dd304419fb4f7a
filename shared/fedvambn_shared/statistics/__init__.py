"""The fixed table of statistics that a site will sum. Any other kind is refused."""

from fedvambn_shared.statistics.headcount import Headcount

Statistic = Headcount

__all__ = ["Headcount", "Statistic"]
