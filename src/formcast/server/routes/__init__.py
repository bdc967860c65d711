"""One file for each route: the body that it reads, and the reply that it writes."""
