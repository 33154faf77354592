"""The stated limits of the API."""

KIB = 1024
MIB = 1024 * KIB

MAX_NAME = 200
MAX_LABELS = 32
MAX_TAGS = 32
MAX_OFFERED = 256
"""Labels, queues or kinds of one agent."""
MAX_JSON_BYTES = MIB
MAX_JSON_DEPTH = 64
MAX_PROGRESS_BYTES = 16 * KIB
MAX_TEXT = 8000
"""Characters of a reason. An error message is cut to it."""
MAX_LOG_CHUNK = 256 * KIB
"""Characters of output in one request."""
MAX_BATCH = 1000
MAX_PAGE = 1000
MAX_WAIT = 60
MAX_SECONDS = 10 * 366 * 86400
MAX_BODY_BYTES = 3 * MIB
MAX_BULK_BODY_BYTES = 16 * MIB
MAX_BODY_VALUES = 250_000
"""In one body, apart from those inside users' JSON."""
MAX_HEAD_BYTES = 64 * KIB
"""Of a request's line and headers."""
MAX_STAGES = 32
MAX_ROUNDS = 20
MAX_AFTER = 1000
