"""BERTScore as ImageCLEF computes it since 2025: by the bert-score package, with idf from the gold, not rescaled."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from medanno.errors import loading, require_extra
from medanno.hub import load_network
from medanno.metrics.bootstrap import mean_with_interval
from medanno.metrics.caption_text import Gold, references, text_2023
from medanno.precision import full_precision
from medanno.progress import progress, warn_once, without_loading_bars

NAMES = ("bertscore_precision", "bertscore_recall", "bertscore")
MAX_TOKENS = 512
BATCH, CHUNK = 16, 256  # bert-score holds the embeddings of a whole chunk in memory.


class BertScore:
    """BERTScore with one model.

    `name` is a Hugging Face name or a local folder. By default it runs on a GPU if there is one.
    """

    def __init__(self, name: str, device: torch.device | str | None = None) -> None:
        require_extra("bertscore", "BERTScore")
        from bert_score.utils import model2layers
        from transformers import AutoModel, AutoTokenizer

        # By the last part of the name, so that FacebookAI/roberta-base and a folder roberta-base are found too.
        layer = {Path(known).name: layer for known, layer in model2layers.items()}.get(Path(name).name)
        depth = {"num_hidden_layers": layer} if layer else {}
        with loading(f"The BERTScore model {name}"), without_loading_bars():
            network, _ = load_network(AutoModel, name, dtype=torch.float32, **depth)
            # bert-score asks for RoBERTa's leading space with each text, where transformers no longer reads it.
            space = {"add_prefix_space": True} if network.config.model_type in ("roberta", "bart") else {}
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **space)
        self.tokenizer.model_max_length = min(self.tokenizer.model_max_length, MAX_TOKENS)
        self.network = network.get_encoder() if network.config.is_encoder_decoder else network
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if layer is None:
            warn_once(f"bert-score knows no layer for {name}, so BERTScore reads its last one.")

    def __call__(self, gold: Sequence[Gold], predicted: Sequence[str]) -> list[float]:
        """Each image's F1."""
        return self.precision_recall_f1(gold, predicted)[:, 2].tolist()

    def with_intervals(self, gold: Sequence[Gold], predicted: Sequence[str], groups: Sequence[str]) -> dict[str, float]:
        columns = zip(NAMES, self.precision_recall_f1(gold, predicted).T.tolist(), strict=True)
        return {key: value for name, own in columns for key, value in mean_with_interval(name, own, groups).items()}

    def precision_recall_f1(self, gold: Sequence[Gold], predicted: Sequence[str]) -> Tensor:
        """(images, 3). Of several references the best counts. An empty caption scores 0, and two of them 1."""
        from bert_score.utils import bert_cos_score_idf, get_idf_dict

        pairs = [
            (row, text_2023(right).strip(), text_2023(given).strip())
            for row, (own, given) in enumerate(zip(gold, predicted, strict=True))
            for right in references(own)
        ]
        idf = get_idf_dict([right for _, right, _ in pairs if right], self.tokenizer, nthreads=0)
        scores = torch.zeros(len(gold), 3)
        scores[[row for row, right, given in pairs if not right and not given]] = 1
        pairs = [pair for pair in pairs if all(pair[1:])]
        network, device = self.network.to(self.device), self.device
        for start in progress(range(0, len(pairs), CHUNK), "BERTScore", "chunk"):
            rows, rights, givens = zip(*pairs[start : start + CHUNK], strict=True)
            with full_precision(device):
                found = bert_cos_score_idf(
                    network, rights, givens, self.tokenizer, idf, batch_size=BATCH, device=device
                )
            for row, own in zip(rows, found.nan_to_num(), strict=True):  # NaN where every word has an idf of 0.
                scores[row] = scores[row].maximum(own)
        return scores
