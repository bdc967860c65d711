"""Requests' JSON bodies, as Pydantic models to which each route adds. Start at `base.py`."""
