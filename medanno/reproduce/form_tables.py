"""Tables 3 to 9 and Figure 4 of the forms paper."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from medanno.formats.atomic import atomic_path, write_text
from medanno.formats.tables.table import write_table
from medanno.metrics.forms import SCORES
from medanno.report.markdown import markdown_table
from medanno.reproduce.form_grid import Config, Results, Run, combi1, combi2, singles

# The paper's best precision, recall and F of each approach, each from its own best configuration.
PAPER = {
    "AnnoMap": (0.6169, 0.3620, 0.3847),
    "Multi": (0.5714, 0.61, 0.4869),
    "Eng": (0.6660, 0.7086, 0.5717),
    "Combi-1": (0.8563, 0.7394, 0.5696),
    "Combi-2": (0.9327, 0.8462, 0.6345),
    "AnnoMap, OE": (0.9361, 0.8652, 0.8008),
    "Eng, OE": (0.9618, 0.9213, 0.8080),
    "Combi-1, OE": (0.9962, 0.9575, 0.8318),
}
INTRODUCTION = (
    "Scores are on the {split} split. The paper picks its best settings on the data that it reports, and so does the "
    'column "best here". "Picked on dev" is the honest figure: the setting that is best on dev, scored here. '
    "The paper's figures are for its own 497 questions and UMLS, and are not comparable with ours. "
    "OE is the original English text."
)


@dataclass
class FormTables:
    runs: Sequence[Run]
    reported: Results
    dev: Results | None

    def __post_init__(self) -> None:
        self.approaches = {
            "AnnoMap": singles(self.runs, "annomap"),
            "Multi": singles(self.runs, "multi"),
            "Eng": singles(self.runs, "eng"),
            "Combi-1": combi1(self.runs),
            "Combi-2": combi2(self.runs),
            "AnnoMap, OE": singles(self.runs, "annomap", original=True),
            "Eng, OE": singles(self.runs, "eng", original=True),
            "Combi-1, OE": combi1(self.runs, original=True),
        }

    def write(self, out: Path, notes: Sequence[str], timings: Mapping[str, float], missing: Mapping[str, str]) -> str:
        english = self.approaches["Eng"]
        base = [config for config in english if config.runs[0].setting.size == "base"]
        sections = {
            "Table 3: AnnoMap": self._best("AnnoMap", "AnnoMap, OE"),
            "Table 4: multilingual encoders, means over k": self._means(
                self.approaches["Multi"], lambda c: c.runs[0].setting.model
            )
            + "\n\n"
            + self._best("Multi"),
            "Table 5a: by model, base size only": self._means(base, lambda c: c.runs[0].setting.model),
            "Table 5b: by training data": self._means(english, lambda c: c.runs[0].setting.training),
            "Table 5c: by translation": self._means(english, lambda c: c.runs[0].corpus),
            "Table 5d: by result size": self._means(english, lambda c: f"top {c.k}"),
            "Table 6: by size and SBERT-WK, without DistilBERT": self._means(
                [config for config in english if config.runs[0].setting.model != "DistilBERT"],
                lambda c: f"{c.runs[0].setting.size}, {'with' if c.runs[0].setting.wk else 'without'} WK",
            ),
            "Table 7: the best configurations": self._best("Eng", "Eng, OE", ranks=5),
            "Table 8: time for a name, on this machine": markdown_table(["encoder", "ms"], timings.items()),
            "Table 9: the best combinations": self._best("Combi-1", "Combi-1, OE", "Combi-2"),
            "Figure 4": "![The best results of each approach](figure4.png)",
            "Not available, and so in no table": markdown_table(["what", "why"], missing.items())
            if missing
            else "Nothing.",
        }
        parts = [*notes, *(f"## {title}\n\n{body}" for title, body in sections.items())]
        write_text(out / "tables.md", text := "\n\n".join(parts) + "\n")
        self._write_configurations(out / "configurations.csv")
        self._write_figure(out / "figure4.png")
        return text

    def _ranked(self, results: Results, approach: str, score: str) -> list[Config]:
        return sorted(self.approaches[approach], key=lambda config: -results.scores(config)[score])

    def _best(self, *approaches: str, ranks: int = 1) -> str:
        rows: list[list[object]] = []
        for approach in approaches:
            for score, paper in zip(SCORES, PAPER[approach], strict=True):
                if not self.approaches[approach]:
                    rows.append([approach, score, "not available", *[None] * 5, paper])
                    continue
                best, *others = self._ranked(self.reported, approach, score)[:ranks]
                picked = self._ranked(self.dev, approach, score)[0] if self.dev else None
                honest = [picked and str(picked), picked and self.reported.scores(picked)[score]]
                rows.append([approach, score, str(best), *self.reported.scores(best).values(), *honest, paper])
                rows += [["", "", str(other), *self.reported.scores(other).values(), "", "", ""] for other in others]
        return markdown_table(["approach", "by", "best here", *SCORES, "picked on dev", "its score", "paper"], rows)

    def _means(self, configs: Sequence[Config], factor: Callable[[Config], str]) -> str:
        groups = defaultdict(list)
        for config in configs:
            groups[factor(config)].append(self.reported.scores(config))
        rows = [
            [name, len(held), *(fmean(s[score] for s in held) for score in SCORES)] for name, held in groups.items()
        ]
        return markdown_table(["", "n", *SCORES], rows) if rows else "Not available."

    def _write_configurations(self, path: Path) -> None:
        configs = [config for held in self.approaches.values() for config in held if len(config.runs) == 1]
        rows = [
            [
                config.runs[0].setting.name,
                config.runs[0].corpus,
                config.k,
                *self.reported.scores(config).values(),
                *(self.dev.scores(config).values() if self.dev else [""] * 3),
            ]
            for config in configs
        ]
        write_table(path, ["annotator", "corpus", "k", *SCORES, *(f"dev_{score}" for score in SCORES)], rows)

    def _write_figure(self, path: Path) -> None:
        shown = {name: configs for name, configs in self.approaches.items() if configs}
        best = {s: [max(self.reported.scores(c)[s] for c in configs) for configs in shown.values()] for s in SCORES}
        _write_bar_chart(path, "The best of each approach, picked on the reported split", list(shown), best)


def _write_bar_chart(path: Path, title: str, groups: Sequence[str], series: Mapping[str, Sequence[float]]) -> None:
    """A PNG with a bar for each of `series` in each group."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(6, 1.5 * len(groups)), 4), dpi=120, layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(series)
    for number, (name, values) in enumerate(series.items()):
        bars = axes.bar(np.arange(len(groups)) + (number - (len(series) - 1) / 2) * width, values, width, label=name)
        axes.bar_label(bars, fmt=lambda value: f"{round(value, 2):g}", fontsize=8)
    axes.set_xticks(range(len(groups)), groups, fontsize=9)
    axes.set_title(title)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(series), frameon=False)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, format="png")
