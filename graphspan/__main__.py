"""`python -m graphspan` is the `graphspan` command."""

from graphspan.cli import main

main()
