"""The ways to serve a request: sampling, beam search and scoring."""
