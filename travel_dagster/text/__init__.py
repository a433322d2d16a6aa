"""Tokenizing, category prediction, tag mining and topics."""
