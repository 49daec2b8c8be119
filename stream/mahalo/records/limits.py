"""How much input is taken. docs/input.md lists these limits for users."""

from mahalo.errors import UserError
from mahalo.records.batch import Reject

MESSAGE_BYTES = 4 << 20
MESSAGE_RECORDS = 1 << 17
MESSAGE_CELLS = 1 << 21
"""Records times distinct fields."""
FIELDS = 8192
FEATURES = 4096
DEPTH = 16
NAME_LENGTH = 256
"""Of a key, a mode or a field's full name."""
TAGS = 64
"""Of one sample."""
FUTURE_SECONDS = 86_400
"""Wider than any time zone's offset, so that local times without a zone pass."""

QUOTED_LENGTH = 40
"""How much of a cell or a row a message quotes."""
LISTED_NAMES = 20
"""How many columns a message lists."""

TOO_LARGE = Reject("too_large", f"the message is larger than {MESSAGE_BYTES >> 20} MiB")
TOO_MANY_RECORDS = Reject("too_large", f"the message holds more than {MESSAGE_RECORDS:,} records")
TOO_MANY_CELLS = Reject("too_large", f"the message's records times its fields are more than {MESSAGE_CELLS:,}")
TOO_MANY_FIELDS = Reject("too_many_features", f"there are more than {FIELDS:,} fields")
TOO_MANY_FEATURES = Reject("too_many_features", f"the record has more than {FEATURES:,} features")
TOO_MANY_TAGS = Reject("too_large", f"a sample has more than {TAGS} tags")
TOO_DEEP = Reject("too_deep", f"a record is nested more than {DEPTH} deep")
LONG_NAME = Reject("too_large", f"a field's name is longer than {NAME_LENGTH} characters")
LONG_KEY = Reject("bad_key", f"the key is longer than {NAME_LENGTH} characters")
LONG_MODE = Reject("too_large", f"the mode is longer than {NAME_LENGTH} characters")
FUTURE = Reject("future_time", "the record's time is more than a day after its message's timestamp")


class Exceeded(UserError):
    """Input is past a limit. A message then becomes one rejected row; for a table it is the user's error."""

    def __init__(self, reject: Reject) -> None:
        super().__init__(reject.detail)
        self.reject = reject
