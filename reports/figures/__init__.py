"""Every figure of the report. Within its section, each stands where it does here."""

from attnlake.reports.figures import edits, heads, paper, series, variants

FIGURES = (*paper.FIGURES, *variants.FIGURES, *heads.FIGURES, *edits.FIGURES, *series.FIGURES)
