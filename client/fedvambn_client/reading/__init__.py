"""A site's tables, checked against the study and turned into a cohort.

Problems and notes quote patients' values. They are for the site's operator and never leave it.
"""

from fedvambn_client.reading.mapping import SiteMapping
from fedvambn_client.reading.options import ReadOptions
from fedvambn_client.reading.reader import Reading, read, read_cohort, read_sites
from fedvambn_client.reading.sources import Joined, Source, join

__all__ = [
    "Joined",
    "ReadOptions",
    "Reading",
    "SiteMapping",
    "Source",
    "join",
    "read",
    "read_cohort",
    "read_sites",
]
