from .report import write_report as write_report
from .scores import Scores as Scores
from .scores import evaluate as evaluate
