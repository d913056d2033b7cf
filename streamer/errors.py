"""The public exceptions. Their messages are shown to the user unchanged."""


class StreamerError(Exception):
    """The base class of errors that the user can correct. The CLI prints no traceback for it."""


class InvalidSetting(StreamerError, ValueError):
    """A setting is unknown, out of range or incompatible with another. The message names it."""


class InvalidInput(StreamerError, ValueError):
    """Baskets, a file or a query cannot be parsed."""


class InvalidEvent(InvalidInput):
    """An event is invalid, so its whole batch was rejected.

    Attributes:
        position: The zero-based index of the event in its batch.
        field: The invalid field, such as `id`, `op`, `items` or `time`, or `event` if the event
            as a whole is malformed.
        reason: The requirement that the field violates. It never quotes the event's content.
    """

    def __init__(self, position: int, field: str, reason: str) -> None:
        super().__init__(position, field, reason)
        self.position = position
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"event {self.position}, field {self.field}: {self.reason}"


class BudgetExceeded(StreamerError):
    """The result would exceed `max_itemsets` or `max_rules`.

    Attributes:
        min_count: A threshold at which the result fits the budget.
    """

    def __init__(self, message: str, min_count: int) -> None:
        super().__init__(message, min_count)
        self.min_count = min_count

    def __str__(self) -> str:
        return str(self.args[0])
