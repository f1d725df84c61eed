"""The default tokenizer for users' own text."""

import functools
import re
import sys
import unicodedata

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"


@functools.cache
def _word_pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks, which would cut Hindi and vowelled Arabic words apart.
    characters = map(chr, range(sys.maxunicode + 1))
    marks = "".join(char for char in characters if unicodedata.category(char)[0] == "M")
    # `re` tries the rarer marks one by one, so the space after a word is ruled out first.
    letter, mark = rf"[^\W{_HAN}]", rf"(?![\x00-\x7f])[{marks}]"
    return re.compile(rf"[{_HAN}]|{letter}+(?:{mark}{letter}*)*")


def tokenize(text: str) -> list[str]:
    """Lower-case words in any script. Each Chinese character is a word, as no space parts them."""
    return _word_pattern().findall(unicodedata.normalize("NFKC", text).lower())
