"""Admitting only the holders of the token, and with TLS, of a certificate."""
