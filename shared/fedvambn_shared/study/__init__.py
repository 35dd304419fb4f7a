"""The study file: what is measured, when, and within which public bounds."""

from fedvambn_shared.study.loading import load_study, parse_study
from fedvambn_shared.study.schema import Column, Edges, Effect, Module, Study, Variable

__all__ = ["Column", "Edges", "Effect", "Module", "Study", "Variable", "load_study", "parse_study"]
