"""One page of plots and tables about a database."""
