"""Attacks on the installed code and on a published model, which measure what privacy they leave."""
