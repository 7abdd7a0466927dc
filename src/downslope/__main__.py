"""`python -m downslope`."""

from downslope.cli.app import main

main()
