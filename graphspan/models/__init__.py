"""Decoder language models from Hugging Face folders, written with the public API alone."""

from graphspan.models.config import DecoderConfig
from graphspan.models.decoder import Decoder
from graphspan.models.loading import load_decoder
from graphspan.models.text import Tokenizer

__all__ = ["Decoder", "DecoderConfig", "Tokenizer", "load_decoder"]
