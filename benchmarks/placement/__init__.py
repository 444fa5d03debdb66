"""Automatic placement: its plans, its speed, its predictions, and two models that it splits."""


def verdict(value: float, bound: float, *, at_most: bool = True) -> str:
    """Such as "(at most 1.1: met)"."""
    met = value <= bound if at_most else value >= bound
    return f"({'at most' if at_most else 'at least'} {bound:g}: {'met' if met else 'missed'})"
