"""The command line: a thin way in to `downslope.api`."""
