"""`doctor`: the whole checklist, from one snapshot."""

from ..domain.checklist import Checkup, checkup
from ..store.database import Connection
from .outlook import Outlook
from .pending import overtaken, pending_groups
from .settings import Settings
from .survey import survey


def examine(db: Connection, settings: Settings) -> Checkup:
    outlook = Outlook(db, settings)
    return checkup(
        survey(outlook, impatient=True).findings,
        [state for _, state in outlook.fleet],
        waiting=pending_groups(outlook)[1],
        running=len(outlook.leases),
        overtaken=[each.id for each in overtaken(outlook)],
    )
