"""A study in words, for those who approve it or use its model."""

from fedvambn_shared.study import Study


def variable_rows(study: Study) -> list[tuple[str, str, str, str]]:
    """Each variable's name, module, possible values and visits."""
    rows = []
    for module_name, module in study.modules.items():
        for name, variable in module.variables.items():
            values = ", ".join(variable.levels)
            if variable.range is not None:
                low, high = variable.range
                values = f"{low:.15g} to {high:.15g} {variable.unit or ''}".rstrip()
            visits = ", ".join(variable.visits or module.visits) or "once"
            visits = "each row" if module.repeated else visits
            named = f"{name} ({variable.label})" if variable.label else name
            rows.append((named, module_name, values, visits))
    if cells := study.cells:
        unit = "a patient with all their cells" if cells.unit == "patient" else "ONE CELL, no donor"
        rows.append((f"{len(cells.genes):,} genes", "cells", f"counts; privacy covers {unit}", ""))
    return rows
