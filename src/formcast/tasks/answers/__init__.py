"""Answers with confidences and spans: how they are built, validated, compared and calibrated."""
