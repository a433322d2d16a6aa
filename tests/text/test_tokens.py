from collections import Counter

import polars as pl
import pytest

from travel_dagster.text import word_counts
from travel_dagster.text.tokens import find_original_spellings, fold, tokenize


def tokenize_text(text):
    return tokenize(pl.Series([text], dtype=pl.String))[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("这是一个亲子乐园", ["亲子", "乐园"]),
        ("The ＨＯＴ springs of Café Olé, since 1998", ["hot", "springs", "cafe", "ole"]),
        ("温泉とｷｬﾝﾌﾟを楽しめます", ["温泉", "キャンプ"]),
        ("Disney乐园", ["disney", "乐园"]),
        ("Музей истории", ["музей", "истории"]),
        ("पुराना किला", ["पुराना", "किला"]),
        ("?!", []),
        (None, []),
    ],
)
def test_tokenize(text, expected):
    assert tokenize_text(text) == expected


def test_traditional_and_simplified_characters_give_equal_tokens():
    assert tokenize_text("親子樂園與溫泉賓館") == tokenize_text("亲子乐园与温泉宾馆") != []


def test_rare_words_are_dropped():
    assert tokenize(pl.Series(["lake lake hut", "beach hut"]), min_texts=2) == [["hut"], ["hut"]]


def test_counts_are_those_of_the_tokenizer_across_chunks(monkeypatch):
    monkeypatch.setattr(word_counts, "BATCH_SIZE", 2)
    texts = pl.Series(
        ["Lake, lake-hut", None, "", "親子樂園，温泉 hut", "亲子；LAKE", "?", "once", "温泉宾馆"]
    )
    counts, words = word_counts.count_words(texts, min_texts=2)
    assert words.tolist() == ["hut", "lake", "亲子", "温泉"]
    actual = [Counter(dict(zip(words, row, strict=True))) for row in counts.toarray()]
    assert actual == list(map(Counter, tokenize(texts, min_texts=2)))


def test_line_breaks_do_not_shift_rows():
    assert fold(pl.Series(["A\r\nB", None, "C\u2028D\0"])).to_list() == ["a b", "", "c d\0"]


def test_japanese_is_shown_as_written():
    texts = pl.Series(["海へ", "東尋坊の景色"])
    assert set(find_original_spellings(set(tokenize(texts)[1]), texts).values()) == {
        "東尋坊",
        "景色",
    }


def test_html_markup_gives_no_words():
    assert tokenize(pl.Series(["&ldquo;Castle&rdquo;<br />garden"])) == [["castle", "garden"]]
