"""Reads the files that users have: tables of rows, and documents."""
