"""Texts as vectors: from the model's hidden states, and from their spelling."""
