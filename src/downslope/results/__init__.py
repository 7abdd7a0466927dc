"""Plain records of a fit: the model, its inference, its diagnostics and its file."""
