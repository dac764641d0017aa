"""`python -m devgraph` is the `devgraph` command."""

from devgraph.cli import main

raise SystemExit(main())
