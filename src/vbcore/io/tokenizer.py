"""What counts as a word, and which words make the vocabulary."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbcore import _kernels
from vbcore._validation import check_integer, check_number

#: Function words, and what is left of them when an apostrophe splits a contraction.
ENGLISH_STOP_WORDS = tuple(
    """
    a about above across after again against all almost along already also although always am
    among an and another any anyone anything are aren around as at be because been before being
    below between beyond both but by can cannot could couldn did didn do does doesn doing don done
    down during each either else enough etc even ever every everyone everything few for from further
    had hadn has hasn have haven having he hence her here hers herself him himself his how however i
    if in indeed into is isn it its itself just least less ll many may me might more moreover most
    much must mustn my myself neither never nevertheless no none nor not nothing now of off often on
    once one only onto or other others otherwise ought our ours ourselves out over own per perhaps
    quite rather re same several shall she should shouldn since so some someone something still such
    than that the their theirs them themselves then there thereby therefore these they this those
    though through throughout thus to too toward towards under unless until up upon us ve very via
    was wasn we were weren what whatever when whenever where whereas wherever whether which while
    who whoever whom whose why will with within without would wouldn yet you your yours yourself
    yourselves
    """.split()  # noqa: SIM905
)
#: Below this many documents, frequency says little about a word.
_ENOUGH_DOCUMENTS = 50
# The soft hyphen, the word joiner and variation selectors change no word.
_INVISIBLE = dict.fromkeys([0xAD, 0x2060, *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)])
_JOINERS = "\u200c\u200d"
_IDEOGRAPH = re.compile(
    "[\u3005\u3041-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """How text becomes counts.

    A word is a run of letters, digits and underscores with their combining marks, in Unicode
    form NFKC. Chinese and Japanese, which have no spaces, give overlapping pairs of characters.

    Parameters
    ----------
    pretokenized : bool, default False
        Split at white space only and keep each token as written, in form NFC. ``lowercase``,
        ``min_length`` and ``keep_numbers`` then do nothing, and no word is dropped unasked.
    lowercase : bool, default True
    min_length : int, default 2
        The fewest characters in a word.
    keep_numbers : bool, default False
        Keep words that hold no letter.
    stop_words : sequence of str, "english", "auto" or None, default "auto"
        Words to drop. "auto" means "english", or none for pretokenized text.
    min_documents : int, optional
        Drop words found in fewer documents. The default is 1, rising to 2 at 50 documents and
        to 5 at 10,000.
    max_document_share : float, optional
        Drop words found in a greater share of the documents. The default is 0.9 from 50
        documents on, unless that would drop more than a twentieth of the words.
    max_words : int, optional
        Keep at most this many words, the most frequent. The default is 100,000.
    """

    pretokenized: bool = False
    lowercase: bool = True
    min_length: int = 2
    keep_numbers: bool = False
    stop_words: Sequence[str] | None = "auto"
    min_documents: int | None = None
    max_document_share: float | None = None
    max_words: int | None = None

    def __post_init__(self) -> None:
        check_integer(self.min_length, "min_length")
        for name in ("min_documents", "max_words"):
            if getattr(self, name) is not None:
                check_integer(getattr(self, name), name)
        if self.max_document_share is not None:
            check_number(self.max_document_share, "max_document_share", high=1)
        if isinstance(self.stop_words, str):
            if self.stop_words not in ("auto", "english"):
                raise ValueError(
                    'stop_words must be "auto", "english", None or a list of words, '
                    f"not {self.stop_words!r}."
                )
        elif self.stop_words is not None:
            object.__setattr__(self, "stop_words", tuple(sorted(set(map(str, self.stop_words)))))

    def stop_list(self) -> Sequence[str]:
        """The stop words, spelled out."""
        if self.stop_words == "auto" and self.pretokenized:
            return ()
        return ENGLISH_STOP_WORDS if isinstance(self.stop_words, str) else self.stop_words or ()

    def normalise(self, token: str) -> str:
        """The spelling under which a token is counted."""
        if self.pretokenized:
            return unicodedata.normalize("NFC", token)
        if token.isascii():
            return (token.lower() if self.lowercase else token).strip("_")
        token = unicodedata.normalize("NFKC", token.translate(_INVISIBLE))
        if self.lowercase:
            # Python lowers the Turkish dotted capital to an i with a second dot.
            token = unicodedata.normalize("NFKC", token.replace("İ", "i").lower())
        return token.strip("_" + _JOINERS)

    def kind_of(self, character: str) -> str:
        """Whether a character is a separator, a letter, a mark or an ideograph."""
        if self.pretokenized:
            return "separator" if character.isspace() or character == "\0" else "letter"
        category = unicodedata.category(character)
        # The last two are the half-width forms of Japanese voicing marks.
        if category[0] == "M" or character in _JOINERS + "\xad\u2060\uff9e\uff9f":
            return "mark"
        if category[0] == "L":
            return "ideograph" if _IDEOGRAPH.match(character) else "letter"
        return "letter" if category in ("Nd", "Nl") or character == "_" else "separator"


class WordCounter:
    """Counts texts, giving each new word the next column."""

    def __init__(self, tokenizer: Tokenizer, known: Sequence[str] = ()) -> None:
        self.tokenizer = tokenizer
        self.columns: dict[str, int] = {}
        self._stop = set(map(tokenizer.normalise, tokenizer.stop_list()))
        self._known = set(known)
        fold = tokenizer.lowercase and not tokenizer.pretokenized
        self._kernel = _kernels.tokens.Counter(tokenizer.kind_of, self._column_of, fold)

    def count(self, texts: list[bytes]) -> tuple[Any, Any, Any]:
        """The indptr, indices and values of a row for each UTF-8 text."""
        return self._kernel.count(texts)

    def _column_of(self, token: str) -> int:
        rules = self.tokenizer
        word = rules.normalise(token)
        is_word = rules.pretokenized or (
            (len(word) >= rules.min_length or _IDEOGRAPH.match(word))
            and (rules.keep_numbers or any(map(str.isalpha, word)))
        )
        if (is_word and word not in self._stop) or word in self._known:
            return self.columns.setdefault(word, len(self.columns))
        return -1


def choose_words(
    tokenizer: Tokenizer,
    words: list[str],
    n_documents: int,
    document_counts: NDArray[np.integer],
    totals: NDArray[np.floating],
) -> tuple[list[str], Tokenizer]:
    """The sorted vocabulary, and the tokenizer with the too common words among its stop words.

    New text is read with that tokenizer, so those words do not count as unknown there.
    """
    prune = not tokenizer.pretokenized and n_documents >= _ENOUGH_DOCUMENTS
    fewest = tokenizer.min_documents or (1 if not prune else 2 if n_documents < 10_000 else 5)
    kept = document_counts >= fewest
    if tokenizer.min_documents is None and not kept.any():
        kept[:] = True
    share = tokenizer.max_document_share
    common = document_counts / n_documents > (0.9 if share is None else share)
    if share is None and not (prune and 20 * common.sum() <= kept.sum()):
        common[:] = False
    chosen = sorted(np.flatnonzero(kept & ~common).tolist(), key=words.__getitem__)
    most = tokenizer.max_words or (len(words) if tokenizer.pretokenized else 100_000)
    if len(chosen) > most:
        frequent = np.sort(np.argsort(-totals[chosen], kind="stable")[:most])
        chosen = [chosen[i] for i in frequent]
    if common.any():
        stop_words = [*tokenizer.stop_list(), *(words[i] for i in np.flatnonzero(common))]
        tokenizer = dataclasses.replace(tokenizer, stop_words=stop_words)
    return [words[i] for i in chosen], tokenizer
