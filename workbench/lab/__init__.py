"""The one object that the command line, the pages and notebooks call."""

from workbench.catalogue.experiments import Experiment
from workbench.catalogue.params import Param
from workbench.jobs.output import Terminal
from workbench.lab.lab import Lab

__all__ = ["Experiment", "Lab", "Param", "Terminal"]
