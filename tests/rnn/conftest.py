from support.training import sess

__all__ = ["sess"]
