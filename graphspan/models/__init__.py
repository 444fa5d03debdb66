"""Decoder language models from Hugging Face folders, written with the public API alone."""
