"""The words of negation, hedging and clause structure, in English and Chinese, for lower-case text."""

import re

from pathdist.reports.vocabulary import HAN

_SEEN = (
    "seen|identified|present|observed|noted|found|detected|evident|apparent|appreciated|visible|demonstrated|"
    "recogni[sz]ed|shown|discernible|prominent|conspicuous|significant|obvious|confirmed|"
    "a (?:[a-z]+ )?feature|features"
)
_SHOW = (
    "show(?:ing)?|reveal|demonstrate|exhibit|display|contain|have|see|identify|find|represent|be|indicate|"
    "suggest"
)
_EXCLUDED = "(?:be |been )?(?:[a-z]+ly )?(?:excluded|ruled[ -]out|assessed|evaluated|determined)"
_CANNOT = "(?:can ?not|can't|could not|couldn't|not|unable to|difficult to|hard to|impossible to)"
_CLOSES = (
    r"(?= *(?:$|[.,;)\n/|]|(?:in|on|at|from|within|throughout|and|but|or|here|as|with|while|whereas|though|"
    r"although|however|except)\b))"
)
_CLOSES_ZH = f"(?![{HAN}a-z、:]|:? [a-z])"

# Earlier kinds win where two start at the same place.
_ENGLISH = {
    "pseudo": r"not (?:only|just|merely|otherwise|necessarily|un[a-z]+|limited to|confined to|restricted to)|"
    r"(?:no|without(?: a| any)?) (?:doubt|question)|no (?:significant |interval )?(?:change|difference) in|"
    r"no(?=\. ?\d)|no (?:more|less|fewer) than|not to mention",
    "hedge_after": rf"{_CANNOT} (?:yet |[a-z]+ly )?{_EXCLUDED}|(?:should|must|to) be (?:excluded|ruled out|"
    rf"considered)|(?!could not)(?:may|might|could)(?: also| well| not)? be (?:{_SEEN}|absent)|"
    rf"(?:possibly|probably|likely|questionably|perhaps|equivocally) (?:not )?(?:{_SEEN}|absent){_CLOSES}|"
    r"(?:possibl[ey](?!,)|probabl[ey](?!,)|(?:un)?likely|suspected|suspicious|questionable|equivocal|"
    r"uncertain|unclear|doubtful|indeterminate|suggested|favou?red|a possibility|not certain|"
    rf"difficult to (?:assess|exclude)){_CLOSES}",
    "hedge": rf"{_CANNOT} (?:[a-z]+ly )?(?:exclude|rule[ -]out|assess|confirm)|rule[ -]out|r/o|to exclude|"
    r"with or without|whether(?: or not)?(?: there (?:is|are))?|if(?: there (?:is|are))?|"
    r"(?:not (?:sure|certain|clear)|uncertain|unclear)(?: (?:if|whether)(?: there (?:is|are))?)?|"
    r"possibl[ey]|possibility of|probabl[ey]|(?:un)?likely|perhaps|maybe|questionabl[ey]|equivocal|doubtful|"
    r"query|presum(?:ed|ably|ptive)|suspect(?:ed)?|suspici(?:ous|on)|suggest(?:ive|ion|ions|ing|s)?|"
    r"concern(?:ing)? for|favou?r(?:s|ing)?|borderline|hint of|versus|vs\.?|(?:may|might|"
    rf"could(?! not))(?: also| well| not)?(?: (?:{_SHOW}))?|insufficient (?:evidence|for)|"
    r"cannot be (?:certain|sure)|resembling|"
    r"mimicking|simulating|reminiscent of|(?:evaluate|assess|look|check) for",
    "negation": rf"(?:not (?:{_SEEN})|absent|negative|negatives|negative findings|absent features)(?: ?:|"
    r" are\b| is\b)|(?:negative|absent) (?:for|of)|neg for",
    "negation_after": r"(?:not|no longer|never|nowhere|cannot|could not|[a-z]+n't)(?: be|"
    rf" been)?(?: [a-z]+ly)? (?:{_SEEN})(?! of)|(?:absent|lacking|missing|negative|excluded|ruled out|"
    rf"inconspicuous|resolved|none(?: (?:{_SEEN}))?){_CLOSES}|(?<=is )(?:absent|not{_CLOSES})|"
    rf"(?<=are )(?:absent|not{_CLOSES})",
    "negation_": r"no(?: longer)?|(?:not|never|[a-z]+n't|fail(?:s|"
    rf"ed)? to)(?: [a-z]+ly)?(?: (?:{_SHOW}))?(?: (?:accompanied by|associated with))?|without|w/o|neither|"
    r"nor(?: (?:is|are|was|were)(?: there)?)?|(?:absence|free|devoid|none) of|lack(?:s|ed|ing)?|absent|"
    r"rather than|instead of|rules out|excludes|non(?=[ -])|nil|denies",
    "hearsay": r"history(?: of)?|h/o|hx|(?:previous|prior|earlier|outside) (?:biops(?:y|ies)|specimen|"
    r"report)|previously|clinical(?: (?:diagnosis|impression|details|information|data|notes?))?(?= ?:)|"
    r"clinically|differential",
}
_OTHER = {
    "pseudo": "无(?:菌|论|色素|定形|结构|症状|痛|数|序|规则|规律|疑|明显诱因)|结合(?:临床)?[及和]?病史|不仅|"
    "不但|毫无疑问",
    "hedge_after": r"(?:可能性?[较很]?[大小]?|可疑|待[排查定]除?|待除外|待确[定认诊]|不确定|不肯定|存疑|"
    rf"尚?(?:不能?|未能?|难以?|无法)(?:完全)?(?:除外|排除|确定|肯定|判断|评估)|可能存在){_CLOSES_ZH}|\(\?\)|"
    r"\(?(?:±|\+/-)\)|(?<=[^\s(,:])\?(?! ?no\b)| \?$",
    "hedge": r"(?:不能?|未能?|难以?|无法)(?:完全)?(?:除外|排除|确定|肯定|判断)(?:是否)?(?:有|存在)?|"
    r"(?:可疑|疑似|疑|似乎|(?<![类相近])似|可能|或许|考虑|倾向于?|怀疑|是否)(?:为|是|可见|见|有|存在|伴有?)?|"
    r"有无|伴或不伴|[待需请](?:排除|除外|排)|\?(?= ?[^\W\d])(?! ?no\b)|±|\+/-",
    "negation_after": rf"\( ?- ?\)|[:=?-] ?(?:no|nil|0|neg){_CLOSES}|(?:未见(?:到|明显|形成|存在)?|"
    r"未(?:发现|查见|检出|观察到|出现|形成)|不(?:明显|显著|存在|可见)|阴性|缺如|已?排除|(?<!有)无|没有|"
    rf"否){_CLOSES_ZH}",
    "negation": "(?:未|没有?)(?:能|再|明确|明显)?(?:见到?|发现|查见|查到|找到|找见|检出|检见|观察到|看到|"
    "出现|显示|提示|形成|伴有?|示|呈|有)(?:有|存在)?|没有|无|不(?:伴有?|见|存在|具有|含|支持|是|呈)|缺乏|"
    "缺少|否认|排除|而非|并非|非(?![特典常])|[不未](?=[增肥厚消变萎薄]|明显[增肥变])",
    "hearsay": "既往|病史|临床(?:诊断|考虑|印象|资料)|曾|上次|前次|鉴别",
}


def _alternatives(kinds: dict[str, str]) -> str:
    return "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())


ENGLISH_CUE = re.compile(rf"(?<![a-z])(?:{_alternatives(_ENGLISH)})(?:(?<![a-z])|(?![a-z]))")
OTHER_CUE = re.compile(_alternatives(_OTHER))
OTHER_SIGNS = re.compile(r"[:=?+(-]")

VERBS = (
    r"\b(?:is|are|was|were|has|have|shows?|showed|showing|reveals?|revealed|demonstrates?|exhibits?|"
    r"displays?|contains?|seen|noted|present|identified|observed|there|appears?|remains?)\b(?! of)|可见|"
    r"[见示呈有]"
)
# A finite verb starts a new clause.
VERB = re.compile(VERBS)
LIST_END = re.compile(rf"{VERBS}|\b(?:no|not|without|with|and)\b|[无未伴]")
# No cue reaches past these.
STOP = re.compile(
    r"[;!?。\n]|(?<!\be\.g)(?<!\bi\.e)\.(?!\d|[ge]\.)|\b(?:but|however|(?:al)?though|yet|whereas|while|"
    r"whilst|except|apart|aside|besides|other than|despite|which|where|because|due to|only|just|instead|plus|"
    r"nevertheless)\b|但|然而|却|而|仅|只|其[余中间上下]|另|同时| - "
)
# The history ends where the report turns to its own findings.
OWN_FINDINGS = re.compile(
    r"microscop|histolog|\b(?:sections|biopsy|given|now|current)\b|镜[下检]|病理|本次|现"
)
# The end of a mention that is a clause by itself: "epidermis thickened".
PREDICATE = re.compile(r"(?:ed|absent|lost|missing|thin|thick|atrophic|prominent)$")
SEPARATOR = re.compile(r",? ?\b(?:and/or|and|or|nor|as well as)\b|[,、/&]|以及|[及和与或]")
# Chinese typists put a space for a comma.
PAUSE = re.compile(
    f"(?<=[{HAN}])(?<![无见显疑确及和与或伴]) (?=[{HAN}])(?![及和与或]|(?:未见|可疑|阴性|无|不明显|"
    f"待排){_CLOSES_ZH})"
)
OR = re.compile(r"\bn?or\b|或")
AND = re.compile(r"\band\b|[&及和与]")
ASIDE = re.compile(r"\([^()]*\)|, however,(?= (?:is|are|was|were) )")
ATTACHED = re.compile(r"\b(?:with|accompanied)\b|伴|并")
# "No atypia in the acanthotic epidermis" denies the atypia alone.
NEW_PHRASE = re.compile(
    r"\b(?:(?<!increase )in|within|on|over|overl(?:ying|ies)|under(?:lying)?|beneath|below|above|among|amid|"
    r"around|adjacent|near|at|from|beyond) (?:the|an?|this|these|areas?|its)\b|\bof (?:the|this)\b|"
    r"\b(?:within|overlying|beneath|among)\b|:|的(?<!明[显确]的)(?<!典型的)"
)
# An item that starts so is a finding, and not one more thing denied.
ASSERTED = re.compile(
    r" *(?:an?|the|some|mild|moderate|marked|slight|minimal|severe|focal|patchy|diffuse|dense|sparse|"
    r"prominent|extensive|numerous|many|few|several|scattered|occasional|(?:ir)?regular|compact|confluent|"
    r"superficial|abundant|possible|probable|absent|loss|no|without|lack[a-z]*|with|[a-z]+ly)\b|"
    r" *(?:[轻中重]度|少[量许]|大量|散在|局[灶部]|真皮|可疑)"
)
OWN_VERB = re.compile(r" *(?:(?P<singular>is|was)|are|were|present|seen|noted)\b| *:|(?:明显|显著|可见|存在)")
SINGULAR = re.compile(r"\b(?:is|was|has)(?: [a-z]+)? *$")
ALL = re.compile(r"\b(?:are|were|both|all)\b|[均都皆]")
# What joins a subject to a cue that follows it.
LINKING = re.compile(
    r"(?:\b(?:is|are|was|were|has|have|been|appears?|seems?|to|be|also|both|all|[a-z]+ly)\b|"
    r"[ :(=,均都皆则亦也并-])*$"
)
# A denial with these is about one place or degree.
ONE_PART = re.compile(
    r"\b(?:margins?|edges?|periphery|elsewhere|rest|remain[a-z]+|adjacent|surrounding|other|further|"
    r"additional|confluent|diffuse|extensive|marked|deep|deeper|over|overlying|beneath)\b|切缘|边缘|其余|"
    r"其他|周边|融合|弥漫|深"
)
