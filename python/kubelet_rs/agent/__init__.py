"""Builds the parts, hands each what it uses, and supervises their loops. There is no policy here."""
