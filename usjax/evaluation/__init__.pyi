from .classifier import evaluate_classifier as evaluate_classifier
from .nodes import node_experiment as node_experiment
from .report import write_report as write_report
from .scores import Scores as Scores
from .scores import evaluate as evaluate
from .sections import Closeup as Closeup
from .sections import Section as Section
from .sections import score_split as score_split
