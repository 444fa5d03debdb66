"""Decoder language models from Hugging Face folders, written with the public API alone."""

from graphspan.models.config import DecoderConfig
from graphspan.models.decoder import Decoder
from graphspan.models.loading import load_decoder

__all__ = ["Decoder", "DecoderConfig", "load_decoder"]
