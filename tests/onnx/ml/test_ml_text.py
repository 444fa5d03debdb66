"""The ops of text pipelines, against onnxruntime."""

import numpy as np
import pytest
from support.onnx_ml import assert_op_agrees, run_op, strings

DOCUMENTS = strings("The cat, a dog;the END", "", "café 42 x", " a  b ")
TOKENIZER = {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": "#"}


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("is_case_sensitive", [0, 1])
def test_stop_words_are_dropped_and_the_case_is_changed(action, is_case_sensitive):
    for words in strings("The", "the", "Été", "Straße"), strings(["the", "the"]):
        assert_op_agrees(
            "StringNormalizer",
            words,
            domain="",
            locale="C.UTF-8",
            stopwords=["the", "été"],
            case_change_action=action,
            is_case_sensitive=is_case_sensitive,
        )


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\w+", "mincharnum": 2, "mark": 1},
        {"tokenexp": "."},
        {"separators": [" ", "[,;]"]},
        {"separators": ["(a| )"], "mincharnum": 2},
        {"separators": [""], "mark": 1},
    ],
    ids=str,
)
def test_documents_are_cut_into_tokens(attributes):
    for documents in DOCUMENTS, DOCUMENTS.reshape(2, 2), DOCUMENTS[1:2]:
        assert_op_agrees("Tokenizer", documents, **TOKENIZER | attributes)


@pytest.mark.parametrize("pattern", ["(", "[[:alpha:]]+"])
def test_a_pattern_that_python_would_misread_is_refused(pattern):
    with pytest.raises(ValueError, match="regular expression"):
        run_op("Tokenizer", DOCUMENTS, tokenexp=pattern, **TOKENIZER)


@pytest.mark.parametrize("positive", [0, 1])
def test_strings_and_integers_are_hashed(positive):
    for x in DOCUMENTS, np.int32([0, -1, 77]):
        assert_op_agrees("MurmurHash3", x, domain="com.microsoft", seed=42, positive=positive)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 1, 0), (1, 3, 0), (2, 3, 2)])
def test_ngrams_are_counted(mode, shortest, longest, skips):
    rng = np.random.default_rng(0)
    tokens = strings(*"abcd")[rng.integers(0, 4, (6, 12))]
    for x in tokens, tokens[0], tokens[:, :1]:
        assert_op_agrees(
            "TfIdfVectorizer",
            x,
            domain="",
            mode=mode,
            pool_strings=[*"ca", *"ab", *"ba", *"cc", *"abc", *"aab"],
            ngram_counts=[0, 2, 8],
            ngram_indexes=[3, 0, 6, 1, 5, 2, 4],
            weights=np.linspace(0.5, 2, 7),
            min_gram_length=shortest,
            max_gram_length=longest,
            max_skip_count=skips,
        )
