"""What runs a model: the protocol in `protocol.py`, and its implementations."""
