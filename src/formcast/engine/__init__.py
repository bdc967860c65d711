"""One engine for each model, which runs all callers' requests. Start reading at `engine.py`."""
