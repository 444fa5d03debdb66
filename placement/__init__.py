"""Choosing a device for each node. Pure: devices are only names here."""
