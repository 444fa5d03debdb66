"""A language model on two workers, against llama.cpp: decoding, prefill and perplexity."""
