"""What every stage needs to know of characters and words."""

import re
import unicodedata

HAN = "\u3400-\u9fff"
# Latin, Greek, Cyrillic, Hebrew and Arabic. Chinese has no spaces, so it never runs on into a word.
LETTERS = "a-zA-Z\xc0-\xd6\xd8-\xf6\xf8-\u024f\u0300-\u0669\u1e00-\u1eff"
WORD_CHARACTER = f"[0-9{LETTERS}]"
WORD_START = rf"(?<!{WORD_CHARACTER})"
WORD_END = rf"(?!{WORD_CHARACTER})"
WORD = re.compile(f"[{LETTERS}]+")
HAN_CHARACTER = re.compile(f"[{HAN}]")

# The traditional characters that the built-in terms and the cues use.
_TRADITIONAL = (
    "過層顆見膿腫細潤變縮間樣顯無沒與發現確慮陰質頭狀團輕區彌廣規則圍積減傾懷難斷評緣餘邊診臨僅並為較"
    "鏡檢補報備註體標術陽結轉潰瘍壞腸級凍掃詳論議訂門桿經導鈣濕內"
)
_SIMPLIFIED = (
    "过层颗见脓肿细润变缩间样显无没与发现确虑阴质头状团轻区弥广规则围积减倾怀难断评缘余边诊临仅并为较"
    "镜检补报备注体标术阳结转溃疡坏肠级冻扫详论议订门杆经导钙湿内"
)
_SAME_LENGTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SAME_LENGTH |= str.maketrans("‐‑‒–—−‘’【】İ\u3000\xa0" + _TRADITIONAL, "------''()i  " + _SIMPLIFIED)
_FOLDED = re.compile(f"[{re.escape(''.join(map(chr, _SAME_LENGTH)))}]")


def fold(text: str) -> str:
    """Lower the case and narrow full-width forms, keeping every character at its index."""
    if not text.isascii():  # translate() is slow on a long text with few such characters
        text = _FOLDED.sub(lambda found: found[0].translate(_SAME_LENGTH), text)
    return text.lower()


def spelling_key(text: str) -> str:
    """Return what is the same for spellings that differ only in case, width, spacing or inner hyphens."""
    text = unicodedata.normalize("NFKC", text).translate(_SAME_LENGTH).casefold()
    return re.sub(r"\s+|(?<=[^\W\d])[-_](?=\w)", "", text)
