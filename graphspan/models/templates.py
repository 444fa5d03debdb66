"""Chat templates, which are a stranger's code and so run in Jinja's sandbox."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which the models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def render(
    template: str, file: Path, variables: Mapping[str, Any], messages: Sequence[Mapping[str, Any]]
) -> str:
    """The prompt, with the names and options that transformers gives a template."""
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    functions = {"raise_exception": _refuse, "strftime_now": lambda form: time.strftime(form)}
    try:
        return sandbox.from_string(template, functions).render(variables, messages=messages)
    except Exception as error:  # A template's expressions can raise anything.
        raise ValueError(f"the chat template in {file} failed: {error}") from error
