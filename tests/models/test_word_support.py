import torch

import medanno
from medanno.models.captions.terms import term_matrix
from medanno.models.captions.word_support import WordSupport
from medanno.retrieval.captions import subject
from tests.support import metrics_in, rows_of


def test_a_word_is_in_doubt_where_what_it_implies_is_unlikely():
    words = ["chest", "head", "rib", "mass"]
    said = ([["chest", "rib", "mass"], ["head", "mass"]] * 5 + [["chest"], ["head"]] * 15) * 2
    matrix, support = term_matrix(said, words, [1] * len(said)), WordSupport()
    left_out = torch.tensor([[1.0, 0, 0.25, 0.25], [0, 1, 0, 0.25]], dtype=torch.float64).repeat(40, 1)
    support.fit(matrix, list(map(str, range(80))), list(range(80)), left_out)
    (_, chances), (of_a_chest, of_a_head) = support(left_out[:2])
    assert chances[1] > 0.8 > 0.2 > chances[0]
    assert of_a_head[2] > 0.6 > 0.1 > of_a_chest[2]
    assert of_a_head[3] < 0.4  # Only half of the masses came with a rib.


def test_a_caption_is_cut_before_its_verb():
    assert subject("Axial CT of the chest clearly shows a mass.") == "Axial CT of the chest."
    assert subject("There is a mass.") == subject("A mass in the is seen.") == ""


def test_caution_trades_detail_for_support(cli, data, encoder, tmp_path):
    cli(
        f"evaluate --config captions/cautious --model.encoder {encoder} --data.root {data} --model.caution 0.9 --model.abstain false --out {tmp_path}"
    )
    bold = medanno.evaluate(tmp_path, data, model={"caution": 0.0, "doubt_weight": 0.0})
    assert metrics_in(tmp_path)["supported"] > bold["supported"]
    assert {bool(row["Supported"]) for row in rows_of(tmp_path / "details.csv")} == {True}
