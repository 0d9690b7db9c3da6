"""What the gate tells people: log lines, and where a call with no ticket was made."""

from __future__ import annotations

import logging
import os
import sys
from types import FrameType

from workticket._errors import Refused
from workticket._native import Denial

_LOGGER = logging.getLogger("workticket")
_PACKAGE = os.path.dirname(__file__) + os.sep


def refusal(refused: Refused | Denial) -> None:
    # With no handler, logging would print what the caller is about to be told anyway.
    if _LOGGER.hasHandlers():
        level = logging.WARNING if refused.final else logging.INFO
        # As text, since a kept record must not keep the traceback's tickets open.
        if _LOGGER.isEnabledFor(level):
            _LOGGER.log(level, "%s", str(refused), extra={"code": refused.code})


def hook_failure(hook: object, error: BaseException) -> None:
    if isinstance(error, Exception):
        _LOGGER.error("hook %r failed", hook, exc_info=error)


def call_site() -> str:
    """The nearest caller outside this package and the standard library."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        code = frame.f_code
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        if not is_standard and not code.co_filename.startswith(_PACKAGE):
            return f"{module}:{frame.f_lineno} in {code.co_qualname}"
        frame = frame.f_back
    return ""
