"""All that is shown of a run or a comparison, as data. The terminal, notebooks, reports and pages only render it.

A section is a function from a `Subject`, or from a `SideBySide`, to a `Section` made of the types in `blocks`. It is
listed in `run.SECTIONS` or `comparison.SECTIONS`, and every face then shows it.
"""
