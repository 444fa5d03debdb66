"""Giving a session's nodes their devices, with the algorithms of `placement`."""
