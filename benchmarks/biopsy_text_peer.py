"""medspaCy's stock ConText and sections, for `biopsy_text`, which runs this in medspaCy's own environment."""

import json
import sys
import time

import medspacy
from loguru import logger
from medspacy.ner import TargetRule

DOUBTS = ("is_negated", "is_uncertain", "is_historical", "is_hypothetical", "is_family")


def main():
    logger.remove()
    spellings, texts = json.load(sys.stdin)
    nlp = medspacy.load()
    nlp.add_pipe("medspacy_sectionizer")
    rules = [TargetRule(spelling, term) for term, own in spellings.items() for spelling in own]
    nlp.get_pipe("medspacy_target_matcher").add(rules)
    started = time.process_time()
    calls = [
        [found.label_ for found in nlp(text).ents if not any(getattr(found._, doubt) for doubt in DOUBTS)]
        for text in texts
    ]
    json.dump([calls, time.process_time() - started], sys.stdout)


if __name__ == "__main__":
    main()
