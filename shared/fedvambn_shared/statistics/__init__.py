"""The fixed table of statistics that a site will sum. Any other kind is refused."""

from typing import Annotated

from pydantic import Field

from fedvambn_shared.statistics.changes import Changes
from fedvambn_shared.statistics.genes import CodeMoments, GeneGradients
from fedvambn_shared.statistics.gradients import Gradients
from fedvambn_shared.statistics.headcount import Headcount
from fedvambn_shared.statistics.rows import RowCounts, RowMeans
from fedvambn_shared.statistics.sums import Products, Sums

Statistic = Annotated[
    Headcount
    | Sums
    | Products
    | Gradients
    | RowCounts
    | RowMeans
    | Changes
    | GeneGradients
    | CodeMoments,
    Field(discriminator="kind"),
]

__all__ = [
    "Changes",
    "CodeMoments",
    "GeneGradients",
    "Gradients",
    "Headcount",
    "Products",
    "RowCounts",
    "RowMeans",
    "Statistic",
    "Sums",
]
