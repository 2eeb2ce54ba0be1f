"""Our systems' stable names, which recipes and checkpoints hold."""

from medanno.models.captions.attention import AttentionCaptioner
from medanno.models.captions.composed import ComposedCaption
from medanno.models.captions.constant import ConstantCaption
from medanno.models.captions.ensemble import CaptionEnsemble
from medanno.models.captions.expected import ExpectedCaption
from medanno.models.captions.language_model import LanguageModel
from medanno.models.captions.merge import MergeCaptioner
from medanno.models.captions.neighbours import NeighbourCaptions
from medanno.models.captions.prefix import PrefixCaptioner
from medanno.models.captions.vlm import VisionLanguageCaptioner
from medanno.models.concepts.ensemble import ConceptEnsemble
from medanno.models.concepts.fallback import RetrievalOrTagger
from medanno.models.concepts.folds import FoldEnsemble
from medanno.models.concepts.frequent import FrequentConcepts
from medanno.models.concepts.kernel import KernelTagger
from medanno.models.concepts.neighbours import NeighbourConcepts
from medanno.models.concepts.supcon import SupCon
from medanno.models.concepts.tagger import Tagger
from medanno.models.forms.annomap import StringAnnotator
from medanno.models.forms.combination import Combination
from medanno.models.forms.contextual import ContextualAnnotator
from medanno.models.forms.exact import ExactAnnotator
from medanno.models.forms.finetune import SentenceFinetuning
from medanno.models.forms.sbert import SentenceAnnotator
from medanno.registry import SYSTEMS, system_class, system_name

__all__ = ["SYSTEMS", "system_class", "system_name"]

SYSTEMS |= {
    "captions/attention": AttentionCaptioner,
    "captions/composed": ComposedCaption,
    "captions/constant": ConstantCaption,
    "captions/ensemble": CaptionEnsemble,
    "captions/expected": ExpectedCaption,
    "captions/knn": NeighbourCaptions,
    "captions/language-model": LanguageModel,
    "captions/merge": MergeCaptioner,
    "captions/prefix": PrefixCaptioner,
    "captions/vlm": VisionLanguageCaptioner,
    "concepts/ensemble": ConceptEnsemble,
    "concepts/fallback": RetrievalOrTagger,
    "concepts/folds": FoldEnsemble,
    "concepts/frequent": FrequentConcepts,
    "concepts/kernel": KernelTagger,
    "concepts/knn": NeighbourConcepts,
    "concepts/supcon": SupCon,
    "concepts/tagger": Tagger,
    "forms/annomap": StringAnnotator,
    "forms/combination": Combination,
    "forms/contextual": ContextualAnnotator,
    "forms/exact": ExactAnnotator,
    "forms/finetune": SentenceFinetuning,
    "forms/sbert": SentenceAnnotator,
}
