"""What a task reads: documents, the parts of a long one, and spans within them."""
