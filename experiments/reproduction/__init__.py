"""The tables and figures of the two papers, as lists of training runs."""
