"""Everything that downslope says, in English and Chinese, and the exceptions that carry it."""

from downslope.messages.catalog import Message, current_language, first_few, plain, speaking
from downslope.messages.errors import ConvergenceWarning, InputError, unknown_name
from downslope.messages.spelling import in_a_shell

__all__ = [
    "ConvergenceWarning",
    "InputError",
    "Message",
    "current_language",
    "first_few",
    "in_a_shell",
    "plain",
    "speaking",
    "unknown_name",
]
