"""The 15 skin terms, as English and Chinese reports write them."""

import re

from pathdist.reports.text import HAN
from pathdist.reports.vocabulary import Term, Vocabulary

# What may stand between a structure and what is said of it: "granular layer [is not clearly] thickened".
_LINK = (
    r"is|are|was|were|be|been|has|have|appears?|seems?|to|looks?|shows?|showing|showed|exhibits?|reveals?|"
    r"demonstrates?|displays?|does|do|did|with|without|not|no|never|neither|may|might|could|perhaps|also|"
    r"somewhat|rather|quite|very|much|almost|[a-z]+ly|an?|mild|moderate|marked|slight|focal|patchy|diffuse|"
    r"irregular|regular|variable|prominent|significant|extensive|some|possible|probable|evidence|of|partial|"
    r"complete|wedge|shaped|areas?"
)
_NOT_CROSSED = r"but|with|without|and|or|no|not|while|whereas|neutrophil[a-z]*|eosinophil[a-z]*"
_LINK_ZH = (
    "呈|可见|未见|见|有|伴|无|未|不|没|明显|显著|轻度|中度|重度|轻|中|至|-|轻微|略|稍|较|局灶|灶状|灶|局部|"
    "部分|区域|性|"
    "弥漫|广泛|不规则|规则|楔形|楔状|完全|基本|几乎|均|也|亦|并|已|细胞|可疑|似|可能|高度|普遍|银屑病样|:|内|"
    "的|发生|出现"
)
_PARTS = {
    "~": rf"((?:[ :-]+(?:{_LINK})){{0,6}}?[ :-]+)",
    "…": rf"((?:[ -]+(?!(?:{_NOT_CROSSED})\b)[a-z0-9+]+){{0,4}}?[ -]+)",
    "～": rf"((?:\s?(?:{_LINK_ZH})){{0,6}}?\s?)",
    "⋯": rf"([{HAN}]{{0,8}}?)",
    " ": r"[ -]+",
    " ?": r"[ -]*",
    "_": r"[ -]?",
}

_GRANULAR = "(granular( cell)? (layers?|zone)|stratum granulosum)"
_SPINOUS = (
    "((spinous|prickle|malpighian|squamous)( cell)? layers?|stratum (spinosum|malpighii?)|epidermis|"
    "spinous and granular( cell)? layers)"
)
_BASAL = (
    "(basal( cell| epidermal)? layers?|basal (cells?|keratinocytes?|epidermis)|stratum basale|basilar|basal)"
)
_HORNY = "(stratum corneum|(horny|cornified|corneal|keratin) layer)"
_OF = " (of|in|within|along|at|involving)( the| an?)?( overlying| underlying| adjacent| epidermal| entire)? "
_THICK = "(thickened|thickening|thick|hyperplastic|hyperplasia|hypertroph(y|ic|ied))"
_THIN = "(thin|thinned( out)?|thinning|atroph(y|ic|ied)|attenuat(ed|ion))"
_ENDS = (
    r"(?![ -]+(?!(?:and|or|but|with|without|in|at|over|is|are|was|of|on|under|beneath|throughout|"
    r"[a-z]+ly)\b)[a-z])"
)
_GONE = "(absent|absence|lost|loss|missing|lacking|disappear(s|ed|ance)|effaced)"
_LESS = "(diminished|diminution|decreased?|reduced|reduction|thin|thinned|thinning|attenuated|attenuation)"
_LYMPHOID = (
    "(lymphocyt(ic|es?)|lymphoid( cells?)?|lympho_(histiocytic|plasmacytic|plasmocytic|plasmacellular|"
    "mononuclear))"
)
_INFILTRATE = "(infiltrat(es?|ions?|ing|ed)|inflammation|aggregates?|exocytosis|cuffing)"
_NEVUS = "(na?ev(us|i|ic|oid|al)( cells?)?|na?evo_(melano)?cyt(es?|ic)|na?evocellular)"
_NESTS = "(nests?|nesting|theques?)"
_VACUOLAR = (
    "((liquefact(ion|ive)|liquefied|vacuolar|hydropic)( interface)?"
    "( (degeneration|changes?|alterations?|damage))?|vacuol(iz|is)?ation|vacuolopathy)"
)
_PIGMENT = "((melani[nc] )?pigment(ation)?|melanin|melani[sz]ation)"
_MORE_PIGMENT = (
    f"(hyper_pigment(ation|ed)|hyper_melanosis|(increased?( in)?|heavy|heavily|excess) {_PIGMENT}(ed)?)"
)
_CLEFT = "(clefts?|clefting)"
_SPINOUS_ZH = "(棘(细胞)?层|棘细胞)((及|和|与|、)颗粒(细胞)?层)?"
_GRANULAR_ZH = "颗粒(细胞)?层"
_BASAL_ZH = "基底(细胞层|层细胞|细胞|层|部)?"
_ENDS_ZH = f"(?![{HAN}])"


def _expand(pattern: str) -> str:
    """Turn the shorthand into a regular expression whose only capturing groups are its gaps."""
    pattern = re.sub(r"\((?!\?)", "(?:", pattern)
    # A Chinese line can wrap inside a word.
    return re.sub(
        rf"\(\?<[^)]*\)|\[[^\]]*\]|(?<=[{HAN}])(?=[{HAN}])| \??|[~…～⋯_]",
        lambda found: _PARTS.get(found[0], found[0] or r"\s?"),
        pattern,
    )


def _term(name: str, stems: str, *patterns: str, near: tuple[str, ...] = ()) -> Term:
    return Term(name, (), tuple(stems.split()), tuple(map(_expand, patterns)), tuple(map(_expand, near)))


SKIN_VOCABULARY = Vocabulary((
    _term(
        "hyperkeratosis", "hyper corn horny keratin 角",
        "(ortho_)?hyper_(ortho_|para_)?kerato(sis|ses|tic)",
        "hyperkeratini[sz](ation|ed)",
        "hyper(?=-? ?(and|or|/|&) ?para_kerato)",
        f"{_HORNY}~(thickened|thickening|thick){_ENDS}",
        f"(thickened|thick|thickening{_OF})_{_HORNY}",
        "角化～(过度|亢进)|过度角化|角质(层)?～(增厚|肥厚|增生)|角化层～增厚|角化不全(及|和|与|伴|、)过度",
    ),
    _term(
        "parakeratosis", "para 不全 全",
        "(hyper_)?para_kerat(osis|oses|otic|in|ini[sz]ed|ini[sz]ation)",
        "para(?=-? ?(and|or|/|&) ?(hyper|ortho)_kerato)",
        "角化不全|不全角化|(?<=角化过度[及和与伴、并或])不全",
    ),
    _term(
        "absent granular layer", "granul 粒",
        "agranulo(sis|tic)",
        f"{_GRANULAR}~({_LESS} (or|to) )?{_GONE}(?! of)",
        f"{_GRANULAR}~(not|no longer|cannot be|could not be)( [a-z]+ly)? (seen|identified|present|visible|"
        "evident|observed|found|"
        "apparent|discernible|appreciated|formed)",
        f"{_GRANULAR}[ ]*: ?(no|none|nil|negative){_ENDS}",
        f"(absent|lost|missing|(loss|absence|lack|disappearance|effacement|devoid) of|lack(s|ed|ing)?)"
        f"( (or|to) {_LESS})?( the| an?| any| its)?( [a-z]+(ing|ible|able)| normal| distinct|"
        f" true)? {_GRANULAR}",
        "(no|without|not (have|show|form))( the| an?| any| evidence of( an?)?)?( [a-z]+(ible|able)|"
        " (interven|underly|overly)ing| evident| apparent| distinct| true)? "
        f"{_GRANULAR}(?![ -]*(:|thick|hyper|abnormal|change|alter|loss|absen|promin|involv|atyp|thin))",
        f"{_GRANULAR_ZH}～((变薄|减少|减退)(或|甚至|至|乃至|及|、|,甚至|,部分|,局部)?～)?(消失|缺失|缺如|"
        "缺乏)",
        f"{_GRANULAR_ZH}(:?(未见|不可见|不存在)|:无){_ENDS_ZH}",
        f"(?<!:)(无|未见|没有|缺乏|缺少|不见)(明显|明确)?的?{_GRANULAR_ZH}"
        "(?!:|的?～(增|肥|消失|缺|变|减|异常|改变)|[及和与、或]棘)",
        near=(
            "hypo_granulo(sis|tic)",
            f"{_GRANULAR}~{_LESS}{_ENDS}",
            f"{_LESS}({_OF}| ){_GRANULAR}",
            f"{_GRANULAR_ZH}～(变薄|减少|菲薄|不明显)",
        ),
    ),
    _term(
        "acanthosis", "acanth epiderm spinous spinosum prickle malpighi psoriasiform 棘 表皮",
        "(hyper)?acantho(sis|ses|tic)(?! nigricans)",
        "(epidermal|psoriasiform) (hyperplasia|thickening)",
        f"{_SPINOUS}~{_THICK}{_ENDS}",
        f"{_THICK}({_OF}| )(granular and )?{_SPINOUS}",
        f"{_SPINOUS_ZH}～(肥厚|增厚|增生|肥大)|(肥厚|增厚)的棘层|表皮～(增生|增厚|肥厚)",
    ),
    _term(
        "munro microabscess", "munro monro neutrophil 脓 中性",
        "m[uo]nro('?s)?( sabouraud)?( type)?_(micro_)?(abs?cess?(es)?|pustules?)",
            "(micro_)?abscess(es)? of m[uo]nro|munro's",
        f"(neutrophilic micro_abscess(es)?|micro_abscess(es)? of neutrophils){_OF}(parakeratotic )?{_HORNY}",
        "(intra_)?corneal (neutrophilic )?micro_abscess(es)?(?=.*neutrophil)",
        r"(m[uo]nro('?s)?|芒罗|蒙罗|孟罗|门罗|牟罗)\s?氏?\s?(微小|微|小)?脓(肿|疡)",
        near=(
            f"neutrophils?{_OF}(the )?(parakeratotic )?{_HORNY}|intra_corneal neutrophils",
            "角质层⋯中性粒细胞(聚集|微脓肿)",
        ),
    ),
    _term(
        "nevus cell nests", "nest thequ 痣 巢",
        f"({_NEVUS}|(?<!atypical )(?<!malignant )melanocyt(ic|e)) {_NESTS}",
        f"({_NESTS}|nested)( and [a-z]+)? of…{_NEVUS}",
        f"{_NESTS}( and [a-z]+)? of( (?!atypical|malignant|pleomorphic)[a-z]+,?){{0,3}} melanocytes",
        f"nested ({_NEVUS}|melanocytes|melanocytic)",
        f"({_NEVUS}|(?<!atypical )(?<!malignant )melanocytes)…(in|into|forming|form|formed)…{_NESTS}",
        f"{_NEVUS}~(nested|nesting|form nests)",
        "痣细胞⋯(巢|团)|巢(状|团状|团)?⋯痣细胞|痣巢|黑色?素细胞巢",
        near=(
            f"junctional {_NESTS}|({_NESTS}|nested)…melanocytes|melanocytic {_NESTS}",
        ),
    ),
    _term(
        "basal hyperpigmentation", "pigment melanin melanis melaniz melanosis 色素 黑素",
        f"{_BASAL}~({_MORE_PIGMENT}|pigmented|pigmentation)(?! incontinence)",
        f"{_BASAL} {_PIGMENT}~(increased|prominent|accentuated)",
        f"(increased?( in)?|prominent|heavy|excess) {_BASAL} {_PIGMENT}",
        f"({_MORE_PIGMENT}|pigmentation|{_PIGMENT}~increased)(~(seen|noted|present))?({_OF}|"
        f" ){_BASAL}(?! cell carcinoma)",
        f"{_BASAL_ZH}～(黑色素|色素|黑素)(颗粒|含量|沉着)?～(增加|增多|沉着|加深|加重|过多|沉积)",
        f"{_BASAL_ZH}～(较多|大量|增多的)(黑色素|色素|黑素)",
        near=("epidermal hyper_pigmentation|hyper_pigment(ed|ation of the) epidermis",),
    ),
    _term(
        "lymphocytic infiltration", "lympho infiltrat inflammat 淋 浸",
        f"{_LYMPHOID}(((?<!cytes),| and|/) ?[a-z]+( cells?)?){{0,3}}…{_INFILTRATE}",
        "(infiltrat(es?|ions?|ed)|inflammation|aggregates?|exocytosis|collections?),?…(of|by|with|"
        "comprising|containing|in|"
        f"includes?|including|predominantly|mainly|mostly)(( [a-z]+){{1,2}}(,| and|, and)){{0,3}}…((sized|"
        f"size) (atypical )?)?{_LYMPHOID}",
        f"epidermotropism of…{_LYMPHOID}",
        "(infiltrating|perivascular|interstitial|lichenoid|band like|perifollicular|"
        f"periadnexal)…{_LYMPHOID}",
        f"(infiltrate|inflammation)~{_LYMPHOID}",
        f"淋巴(样)?(细胞|[、及和-]?(组织|浆|单核)细胞)([、及和与,]?[{HAN}]{{1,6}}细胞){{0,3}}⋯(浸润|侵润)",
        "(浸润|炎细胞|炎症细胞),?⋯淋巴细胞|淋巴细胞性炎|淋巴细胞为主",
        near=(
            "(chronic inflammatory|lichenoid|mononuclear|round)( inflammatory)?( cell)? infiltrat(es?|ion)",
            "(慢性炎(症|性)?|单一?核)细胞浸润",
        ),
    ),
    _term(
        "thin spinous layer", "thin atroph attenuat 薄 萎",
        "epidermal (atrophy|thinning)",
        f"{_SPINOUS}~{_THIN}{_ENDS}",
        f"(?<!suprapapillary ){_THIN}( and [a-z]+)?({_OF}| ){_SPINOUS}",
        f"({_SPINOUS_ZH}|(?<!乳头上方)(?<!乳头上)表皮)～(变薄|萎缩|菲薄|减薄|薄)|(萎缩|变薄)的(表皮|棘层)",
    ),
    _term(
        "basal liquefaction degeneration", "liquef vacuol hydropic interface 液 空泡 水肿 界面",
        f"{_BASAL}~{_VACUOLAR}",
        f"{_VACUOLAR}(~(seen|noted|present))?({_OF}| )({_BASAL}|(dermo_epidermal|dermal epidermal) junction)",
        "liquefact(ion|ive) degeneration|vacuolar interface|interface vacuolar|"
        "vacuolar (degeneration|alteration)(?! (of|in))",
        f"{_BASAL_ZH}～(液化(变性|变)?|空泡(样|化)?(变性|改变|变|化)|水肿变性)|液化变性|界面空泡",
        near=("interface (dermatitis|changes?)", "界面(性)?(皮炎|改变)"),
    ),
    _term(
        "horn cyst", "cyst 囊",
        "(pseudo_)?horny?_(pseudo_)?cysts?",
        "(keratin( filled)?|keratotic|corneal) (pseudo_|micro_)?cysts?",
        "pseudo_(kerati?n?o?_)cysts?|keratinous pseudo_cysts?",
        "角(质|化)?(假)?囊肿",
    ),
    _term(
        "hypergranulosis", "granul 粒",
        "hyper_granulo(sis|ses|tic)",
        f"({_GRANULAR}|granular and spinous( cell)? layers)~({_THICK}|prominent|increased|"
        f"accentuated){_ENDS}",
        f"({_THICK}|prominent|prominence|increased|accentuat(ed|ion))({_OF}| )"
        f"((spinous and )?{_GRANULAR}|granular and spinous( cell)? layers)",
        f"{_GRANULAR_ZH}((及|和|与|、)棘(细胞)?层)?～(增厚|肥厚|增生|增加|增多)|增厚的{_GRANULAR_ZH}",
    ),
    _term(
        "follicular plug", "plug 栓",
        "(follicular|follicle|infundibular)( (keratin(ous)?|(hyper)?keratotic|horny?))? plug(s|ging)?",
        "plug(s|ging|ged)?…(follicles?|infundibul(a|um)|follicular (ostia|ostium|openings?|orifices?))",
        "(follicles?|infundibul(a|um)|follicular (ostia|openings?))~((keratin(ous)?|keratotic) )?plug(s|ged|"
        "ging)?",
        "(毛囊(口)?～)?角(质|化)?栓(塞)?",
        near=("(keratin(ous)?|(hyper)?keratotic|horny?) plug(s|ging)?",),
    ),
    _term(
        "papillomatosis", "papill 乳",
        "papillomato(sis|ses|us)",
        "papillary (epidermal )?hyperplasia(?! of (the )?endothel)",
        "乳头(瘤)?(样|状)～(增生|增殖|改变)|乳头瘤病|乳头瘤样",
    ),
    _term(
        "retraction space", "retract cleft 隙 缩",
        f"retraction (spaces?|art[ie]facts?|{_CLEFT})",
        f"(stromal?|peri_tumou?ral|art[ie]factual|tumou?r stromal?)( stromal)? (retractions?|{_CLEFT})",
        "(clefts?|slits?|(cleft|slit) like( spaces?)?) retraction|"
        "retraction (from|of|around|between)(?=.*(stroma|dermis|tumou?r|nest|island))",
        f"{_CLEFT} art[ie]facts?|{_CLEFT}(?=( like spaces?)?…(between|around|"
        "separating)(?=.*(stroma|tumou?r|basaloid)))",
        "收缩(性)?(间隙|裂隙|腔隙|假象)|人工裂隙|(瘤|癌|巢)⋯(周围|间质)⋯(裂隙|间隙)",
    ),
))  # fmt: skip
