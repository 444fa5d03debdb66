"""Matrix products that read narrow weights as they are stored, and conversions to those types."""
