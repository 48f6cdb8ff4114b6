"""Skin biopsy reports with known terms, in English and Chinese."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from pathdist.settings import check_arguments
from pathdist.simulate.findings import BIOPSY_TERMS, require_known

_WORDS = {
    "hyperkeratosis": (("hyperkeratosis", "compact hyperkeratosis"), ("角化过度", "角质层增厚")),
    "parakeratosis": (("parakeratosis", "focal parakeratosis"), ("角化不全", "灶性角化不全")),
    "acanthosis": (("acanthosis", "epidermal hyperplasia"), ("棘层肥厚", "棘层增厚")),
    "nevus cell nests": (("nests of naevus cells", "nevus cell nests"), ("痣细胞巢", "巢状痣细胞")),
    "basal hyperpigmentation": (("basal hyperpigmentation",), ("基底层色素增加", "基底层色素沉着")),
    "lymphocytic infiltration": (
        ("lymphocytic infiltrate", "infiltration by lymphocytes"),
        ("淋巴细胞浸润",),
    ),
    "horn cyst": (("horn cysts", "pseudohorn cysts"), ("角囊肿", "假性角囊肿")),
    "papillomatosis": (("papillomatosis",), ("乳头瘤样增生",)),
    "absent granular layer": (
        ("loss of the granular layer", "agranulosis"),
        ("颗粒层消失", "颗粒层缺如"),
    ),
    "munro microabscess": (("Munro microabscesses",), ("Munro微脓肿", "芒罗微脓肿")),
    "thin spinous layer": (("epidermal atrophy", "thinning of the spinous layer"), ("棘层变薄", "表皮萎缩")),
    "basal liquefaction degeneration": (
        ("basal liquefaction degeneration", "basal vacuolar change"),
        ("基底细胞液化变性", "基底层空泡变性"),
    ),
    "hypergranulosis": (("hypergranulosis", "wedge-shaped hypergranulosis"), ("颗粒层增厚",)),
    "follicular plug": (("follicular plugging", "follicular plugs"), ("毛囊角栓",)),
    "retraction space": (("retraction spaces", "stromal retraction"), ("收缩间隙",)),
}


@check_arguments
def simulate_report(
    terms: Collection[str],
    *,
    language: Literal["en", "zh"] = "en",
    considered: Collection[str] | None = None,
    rng: np.random.Generator,
) -> str:
    """Write a report that asserts some terms, denies a few others and, now and then, hedges on one.

    Parameters
    ----------
    terms
        Those of `BIOPSY_TERMS` that it asserts.
    language
        ``en`` for English or ``zh`` for Chinese.
    considered
        The terms that it may deny or hedge on. By default, all.
    rng
        The source of the wording.

    Returns
    -------
    str
        The report.

    Examples
    --------
    >>> from pathdist.reports import find_terms
    >>> report = simulate_report(["acanthosis"], rng=np.random.default_rng(0))
    >>> [found.term for found in find_terms(report) if found.status == "present"]
    ['acanthosis']
    """
    considered = BIOPSY_TERMS if considered is None else considered
    require_known(terms, "simulate_report")
    require_known(considered, "simulate_report", "considered")
    chinese = language == "zh"
    named = [term for term in BIOPSY_TERMS if term in terms or term in considered]
    words = {term: str(rng.choice(_WORDS[term][chinese])) for term in named}
    seen = [words[term] for term in named if term in terms]
    shuffled = [named[index] for index in rng.permutation(len(named))]
    others = [words[term] for term in shuffled if term not in terms]
    hedged = [others.pop()] if others and rng.random() < 0.2 else []
    denied = others[: rng.integers(3)]
    statements: list[tuple[list[str], tuple[str, str], tuple[str, ...]]]
    if chinese:
        sentences = ["皮肤组织一块。"]
        statements = [
            (seen, ("、", "及"), ("镜下见{}。", "可见{}。")),
            (denied, ("、", "或"), ("未见{}。", "未见明显{}。")),
            (hedged, ("", ""), ("可疑{}。", "不除外{}。")),
        ]
    else:
        sentences = [f"Skin, {rng.choice(['punch', 'shave', 'excisional'])} biopsy."]
        statements = [
            (seen, (", ", " and "), ("Sections show {}.", "The specimen shows {}.")),
            (denied, (", ", " or "), ("No {} seen.", "There is no evidence of {}.")),
            (hedged, ("", ""), ("Possible {}.", "Cannot exclude {}.")),
        ]
    for items, (comma, last), frames in statements:
        if items:
            listed = last.join(filter(None, [comma.join(items[:-1]), items[-1]]))
            sentences.append(str(rng.choice(frames)).format(listed))
    return ("" if chinese else " ").join(sentences)
