"""The files that sites, coordinator and researchers keep, and hand to each other."""
