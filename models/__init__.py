"""Every system, and the base classes for your own."""

from medanno.models import systems
from medanno.models.base import Ensemble, System
from medanno.models.captions.attention import AttentionCaptioner
from medanno.models.captions.base import CaptionSystem
from medanno.models.captions.composed import ComposedCaption
from medanno.models.captions.constant import ConstantCaption
from medanno.models.captions.ensemble import CaptionEnsemble
from medanno.models.captions.expected import ExpectedCaption
from medanno.models.captions.language_model import LanguageModel
from medanno.models.captions.merge import MergeCaptioner
from medanno.models.captions.neighbours import NeighbourCaptions
from medanno.models.captions.prefix import PrefixCaptioner
from medanno.models.captions.vlm import VisionLanguageCaptioner
from medanno.models.concepts.base import ConceptSystem
from medanno.models.concepts.ensemble import ConceptEnsemble
from medanno.models.concepts.fallback import RetrievalOrTagger
from medanno.models.concepts.folds import FoldEnsemble
from medanno.models.concepts.frequent import FrequentConcepts
from medanno.models.concepts.kernel import KernelTagger
from medanno.models.concepts.neighbours import NeighbourConcepts
from medanno.models.concepts.supcon import SupCon
from medanno.models.concepts.tagger import Tagger
from medanno.models.forms.annomap import StringAnnotator
from medanno.models.forms.base import Annotator
from medanno.models.forms.combination import Combination
from medanno.models.forms.contextual import ContextualAnnotator
from medanno.models.forms.exact import ExactAnnotator
from medanno.models.forms.finetune import SentenceFinetuning
from medanno.models.forms.sbert import SentenceAnnotator
from medanno.models.images import ImageBatch, Images, OneEncoder
from medanno.models.training import Finetuning, Training

__all__ = [
    "Annotator",
    "AttentionCaptioner",
    "CaptionEnsemble",
    "CaptionSystem",
    "Combination",
    "ComposedCaption",
    "ConceptEnsemble",
    "ConceptSystem",
    "ConstantCaption",
    "ContextualAnnotator",
    "Ensemble",
    "ExactAnnotator",
    "ExpectedCaption",
    "Finetuning",
    "FoldEnsemble",
    "FrequentConcepts",
    "ImageBatch",
    "Images",
    "KernelTagger",
    "LanguageModel",
    "MergeCaptioner",
    "NeighbourCaptions",
    "NeighbourConcepts",
    "OneEncoder",
    "PrefixCaptioner",
    "RetrievalOrTagger",
    "SentenceAnnotator",
    "SentenceFinetuning",
    "StringAnnotator",
    "SupCon",
    "System",
    "Tagger",
    "Training",
    "VisionLanguageCaptioner",
    "systems",
]
