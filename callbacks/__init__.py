"""Lightning callbacks, for our commands and for your own Trainer."""

from medanno.callbacks.attention import AttentionWriter
from medanno.callbacks.bertscore import BertScoring
from medanno.callbacks.breakdown import BreakdownWriter
from medanno.callbacks.checkpoints import AtomicCheckpointIO, RunCheckpoints
from medanno.callbacks.heat_maps import HeatMaps
from medanno.callbacks.pooling import StudyPooling
from medanno.callbacks.predictions import PredictionWriter, ProbabilityWriter
from medanno.callbacks.report import ReportWriter
from medanno.callbacks.results import ResultsCallback
from medanno.callbacks.review import ReviewWriter
from medanno.callbacks.wandb_log import PredictionTable

__all__ = [
    "AtomicCheckpointIO",
    "AttentionWriter",
    "BertScoring",
    "BreakdownWriter",
    "HeatMaps",
    "PredictionTable",
    "PredictionWriter",
    "ProbabilityWriter",
    "ReportWriter",
    "ResultsCallback",
    "ReviewWriter",
    "RunCheckpoints",
    "StudyPooling",
]
