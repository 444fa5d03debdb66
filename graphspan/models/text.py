"""Between text and token ids: a model's tokenizer and its chat template."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphspan.models.files import from_extra, model_folder
from graphspan.models.settings import Settings, read_json

_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")
# Enough tokens to hold a whole character, so that a decoder knows whether a space is the first.
_CONTEXT_TOKENS = 8


class Tokenizer:
    """The tokenizer in a model's folder. It needs the extra `models`.

    A Hub name is downloaded as for `load_decoder`, weights included.
    """

    def __init__(self, model: str | os.PathLike[str]) -> None:
        tokenizers = from_extra("tokenizers")
        folder = model_folder(model)
        path = folder / "tokenizer.json"
        if not path.exists():
            advice = "transformers writes one: AutoTokenizer.from_pretrained(x).save_pretrained(x)"
            raise FileNotFoundError(errno.ENOENT, f"no such file; {advice}", str(path))
        content = path.read_bytes()
        try:
            self._tokenizer = tokenizers.Tokenizer.from_buffer(content)
        except ValueError as error:
            raise ValueError(f"{path} is not a tokenizer: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        settings = _settings(folder / "tokenizer_config.json")
        self._special = _special_tokens(_settings(folder / "special_tokens_map.json"))
        self._special |= _special_tokens(settings)
        self._template_file = folder / "chat_template.jinja"
        if self._template_file.exists():
            self._template = self._template_file.read_text("utf-8-sig")
        else:
            self._template_file = folder / "tokenizer_config.json"
            wanted = 'a template, or a list with one whose name is "default"'
            given = settings.get("chat_template", lambda x: _default(x) is not None, wanted, "")
            self._template = _default(given) or ""

    @property
    def has_chat_template(self) -> bool:
        """Whether `encode_chat` works. A base model, which only continues text, often has none."""
        return bool(self._template)

    @property
    def end_token(self) -> int | None:
        """The id of the token that ends a text, or in most chat models a turn."""
        token = self._special.get("eos_token")
        return None if token is None else self._tokenizer.token_to_id(token)

    def encode(self, text: str) -> list[int]:
        """The ids of a text to continue, after any token that the model's texts start with."""
        return self._encode(text, add_special_tokens=True)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[int]:
        """The ids of a conversation, up to where the assistant's next turn begins.

        messages: such as `[{"role": "user", "content": "Hello"}]`.
        variables: further names for the template, such as Qwen3's `enable_thinking=False`.
        """
        if not self._template:
            raise ValueError(f"{self._template_file.parent} has no chat template; use encode()")
        from_extra("jinja2")
        from graphspan.models.templates import render

        names = {"add_generation_prompt": True, "tools": None, "documents": None, **self._special}
        text = render(self._template, self._template_file, names | variables, messages)
        return self._encode(text, add_special_tokens=False)

    def decode(self, token_ids: Iterable[int]) -> str:
        """The text, without special tokens."""
        return str(self._tokenizer.decode(list(token_ids)))

    def stream(self, token_ids: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Yield the text of tokens as they come, in whole characters.

        after: the tokens of a text that these continue, which decide a space at the start.
        """
        # tokenizers' DecodeStream raises on invalid bytes, and keeps back the end of a cut text.
        shown, waiting = list(after[-_CONTEXT_TOKENS:]), []
        while shown and self.decode(shown).startswith("\ufffd"):
            del shown[0]
        text = ""
        for token in token_ids:
            waiting.append(token)
            before, whole = self.decode(shown), self.decode(shown + waiting)
            text = whole[len(before) :] if whole.startswith(before) else self.decode(waiting)
            if text and (not text.endswith("\ufffd") or len(waiting) > 8 * _CONTEXT_TOKENS):
                yield text
                shown, waiting, text = waiting, [], ""
        if text:
            yield text

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"the text must be a str; got {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            context = text[max(error.start - 20, 0) : error.end]
            raise ValueError(f"the text is not valid UTF-8, at the end of {context!a}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


def _settings(path: Path) -> Settings:
    return Settings(path, read_json(path) if path.exists() else {})


def _special_tokens(settings: Settings) -> dict[str, str]:
    def text(token: Any) -> Any:
        return token.get("content") if isinstance(token, dict) else token

    return {
        key: text(settings.get(key, lambda token: isinstance(text(token), str), "a token's text"))
        for key in _SPECIAL_TOKENS
        if key in settings
    }


def _default(templates: Any) -> str | None:
    if isinstance(templates, list):
        named = (own for own in templates if isinstance(own, dict) and own.get("name") == "default")
        templates = next(named, {}).get("template")
    return templates if isinstance(templates, str) else None
