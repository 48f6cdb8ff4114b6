"""The notation of the cue tables: ``(a|b)`` is a choice, ``[a]`` is optional and ``<kind>`` is any such cue.

``*`` stands for letters, ``#`` for a number, and ``<end>`` for the end of a clause.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from pathdist.errors import RefusedError
from pathdist.reports.text import WORD_CHARACTER

END = "\0"
MAX_WORDINGS = 5000

_INNERMOST = re.compile(r"\(([^()\[\]]*)\)|\[([^()\[\]]*)\]|<([^<>]*)>")
_TOKEN = re.compile(rf"(?:{WORD_CHARACTER}|[*#'])+|.")
_WORD_EDGE = f"(?!(?<={WORD_CHARACTER}){WORD_CHARACTER})"
_SYMBOLS = {"*": r"[^\W\d_]+", "#": r"\d+", " ": "[ -]", ":": " ?:", "=": " ?=", "/": " ?/ ?"}


def wordings(phrase: str, cues_of: Callable[[str], Iterable[str]]) -> list[str]:
    """Return every way to read ``phrase``.

    >>> wordings("not [yet] (seen|found)", lambda kind: [])
    ['not found', 'not seen', 'not yet found', 'not yet seen']
    """
    done, waiting = set(), [phrase]
    while waiting:
        text = waiting.pop()
        if not (group := _INNERMOST.search(text)):
            if re.search(r"[()\[\]<>|]", text):
                raise RefusedError(f"the cue {phrase!r} has a bracket that does not close, or a stray |")
            done.add(re.sub(f" (?=[:={END}])", "", " ".join(text.split())))
            continue
        choice, optional, kind = group.groups()
        if kind is not None:
            options = [END] if kind == "end" else list(cues_of(kind))
        else:
            options = choice.split("|") if optional is None else ["", *optional.split("|")]
        waiting += [text[: group.start()] + option + text[group.end() :] for option in options]
        if len(done) + len(waiting) > MAX_WORDINGS:
            raise RefusedError(f"the cue {phrase!r} has over {MAX_WORDINGS:,} wordings; split it")
    return sorted(done - {""})


def pattern_of(phrases: Iterable[str], clause_end: str = "", edge: str = _WORD_EDGE) -> str:
    """Return a regular expression for the longest of ``phrases``, as whole words."""
    open_ended: dict[str, Any] = {}
    closing: dict[str, Any] = {}
    for phrase in phrases:
        node = closing if phrase.endswith(END) else open_ended
        for token in _TOKEN.findall(phrase.replace(END, "")):
            node = node.setdefault(token, {})
        node[""] = {}
    trees = [_branches(tree) + end for tree, end in ((closing, clause_end), (open_ended, "")) if tree]
    return f"(?:{edge}(?:{'|'.join(trees)}){edge})" if trees else "(?!)"


def _branches(node: dict[str, Any]) -> str:
    """Words that go on in the same ways share a branch, which keeps the pattern short."""
    by_rest: dict[str, list[str]] = {}
    for token in sorted(filter(None, node), key=lambda token: ("*" in token, -len(token), token)):
        spelt = "".join(_SYMBOLS.get(character, re.escape(character)) for character in token)
        by_rest.setdefault(_branches(node[token]), []).append(spelt)
    # What goes on is tried before what ends here.
    options = [
        _one_of(tokens) + rest for rest, tokens in sorted(by_rest.items(), key=lambda item: not item[0])
    ]
    return _one_of(options + [""] * ("" in node))


def _one_of(options: list[str]) -> str:
    return options[0] if len(options) == 1 else f"(?:{'|'.join(options)})"
