"""Tokenizers, chat templates and streamed text."""

import re

import pytest
from support.decoders import END, SMOLLM, START, WORD, write_config, write_tokenizer

from graphspan.models.text import Tokenizer

HELLO = [{"role": "user", "content": "é<"}]


@pytest.fixture
def tokenizer(tmp_path):
    return lambda **settings: Tokenizer(write_tokenizer(write_config(tmp_path), **settings))


def test_a_text_gets_the_start_token_and_is_never_cut(tokenizer):
    assert tokenizer().encode("long text") == [START, *b"long text"]
    assert tokenizer().end_token == END
    assert tokenizer(eos_token=None).end_token is None
    with pytest.raises(ValueError, match="not valid UTF-8"):
        tokenizer().encode("caf\udce9")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}", [START, *"é<".encode(), END]),
        ("  {% if add_generation_prompt %}\nx{% endif %}\n", b"x"),
        ("{{ messages[0].content | tojson }}", '"é<"'.encode()),
        ("{% for x in 'ab' %}{{ x }}{% break %}{% endfor %}", b"a"),
        ("a{% generation %}b{% endgeneration %}c", b"abc"),
        ("{{ strftime_now('%%') }}{{ tools is none }}", b"%True"),
        ([{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}], b"b"),
    ],
)
def test_a_template_has_what_transformers_gives_it(tokenizer, template, expected):
    assert tokenizer(chat_template=template).encode_chat(HELLO) == list(expected)


def test_a_template_in_its_own_file_comes_first(tokenizer, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{{ extra }}")
    assert tokenizer(chat_template="old").encode_chat(HELLO, extra="new") == list(b"new")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "Expected an expression"),
        ("{{ 1 // 0 }}", "by zero"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
    ],
)
def test_a_template_that_fails_or_leaves_the_sandbox_is_named(tokenizer, template, cause):
    with pytest.raises(ValueError, match=rf"template in .*tokenizer_config\.json .*{cause}"):
        tokenizer(chat_template=template).encode_chat(HELLO)


def test_a_model_can_have_no_template(tokenizer):
    assert not tokenizer().has_chat_template
    with pytest.raises(ValueError, match="no chat template"):
        tokenizer().encode_chat(HELLO)


def test_a_missing_or_damaged_tokenizer_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"save_pretrained.*tokenizer\.json"):
        Tokenizer(write_config(tmp_path))
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match=r"tokenizer\.json is not a tokenizer"):
        Tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("tokens", "after", "pieces"),
    [
        ("é🙂!".encode(), [], ["é", "🙂", "!"]),
        ([WORD, END, WORD], [], ["a", " a"]),
        ([WORD], [START, *"€€€".encode()], [" a"]),
        ("€".encode(), "€€€".encode(), ["€"]),
        ([*b"a\xff", WORD, *b"b"], [], ["a", "\ufffd a", "b"]),
        (b"a\xc3", [], ["a", "\ufffd"]),
    ],
)
def test_text_streams_in_whole_characters(tokenizer, tokens, after, pieces):
    assert list(tokenizer().stream(iter(tokens), list(after))) == pieces


def test_a_real_tokenizer_streams_the_text_that_it_read():
    real, text = Tokenizer(SMOLLM), "Naïve 🙂🙃 天空为什么是蓝色的 ,  and\n\tso on ."
    pieces = list(real.stream(real.encode(text)))
    assert "".join(pieces) == text
    assert 10 < len(pieces) < len(real.encode(text))
    assert re.search("system\n.*\nuser\né<\nassistant\n$", real.decode(real.encode_chat(HELLO)))
