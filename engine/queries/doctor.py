"""`doctor`: the whole checklist, from one snapshot."""

from itertools import islice

from ...domain.alerts import integrity_findings
from ...domain.alerts.checklist import Checkup, checkup
from ...domain.alerts.findings import SAMPLE, worst_first
from ...domain.dispatch.agents import State
from ...domain.why.ages import summarise
from ...projections import shape
from ...projections.comparer import Comparer
from ...store.database import Connection
from ..maintenance.survey import survey
from ..settings import Settings
from .dispatch_snapshot import Outlook
from .pending import overtaken, pending_groups

_COMPARED_SLICES = 5
"""The doctor answers quickly. `verify` compares everything."""


def examine(db: Connection, settings: Settings) -> Checkup:
    outlook = Outlook(db, settings)
    agents: list[State] = [state for _, state in outlook.fleet]
    running = len(outlook.leases)
    if unusable := shape.faults(db) or ["they could not be written"] * outlook.views_broken:
        finding = integrity_findings.not_yet_repaired(len(unusable), {"views": unusable[0]})
        return checkup([finding], agents, summarise([]), running, [])
    found = survey(outlook, impatient=True).findings
    damage, mismatches = dict[str, str](), dict[str, str]()
    for some in islice(Comparer(db, trusting=True).slices(), _COMPARED_SLICES):
        damage |= {each.stream or "": str(each) for each in some.damage}
        mismatches |= {each.stream or "": str(each) for each in some.mismatches if each.stream not in damage}
    if mismatches:
        found.append(integrity_findings.not_yet_repaired(len(mismatches), dict(islice(mismatches.items(), SAMPLE))))
    if damage and not any(each.type == "log_damaged" for each in found):
        found.append(integrity_findings.log_damaged(len(damage), dict(islice(damage.items(), SAMPLE))))
    passed = [each.id for each in overtaken(outlook)]
    return checkup(sorted(found, key=worst_first), agents, pending_groups(outlook)[1], running, passed)
