"""`python -m workbench` is the `workbench` command."""

import sys

from workbench.frontends.cli import main

sys.exit(main())
