from .skin_terms import SKIN_VOCABULARY as SKIN_VOCABULARY
from .terms import Finding as Finding
from .terms import find_terms as find_terms
from .terms import why_unread as why_unread
from .vocabulary import Term as Term
from .vocabulary import Vocabulary as Vocabulary
from .vocabulary import VocabularyWithCues as VocabularyWithCues
