"""`biopsy evaluate`: held-out predictions, their scores, and the report of them."""
