"""``python -m workticket``: the same as the ``workticket`` command."""

from workticket.cli import main

raise SystemExit(main())
