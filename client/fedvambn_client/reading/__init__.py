"""A site's long table, checked against the study and turned into a cohort.

Problems and notes quote patients' values. They are for the site's operator and never leave it.
"""

from fedvambn_client.reading.options import ReadOptions
from fedvambn_client.reading.reader import Reading, read, read_cohort, read_sites
from fedvambn_client.reading.sheet import Source

__all__ = ["ReadOptions", "Reading", "Source", "read", "read_cohort", "read_sites"]
