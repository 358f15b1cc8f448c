"""How many crosses a merged schema gets.

Drafting is one round, so no site sees the merged schema in time to test it. Each tries crosses of the columns
that its own draft gives. If each of those is new for many of its subjects, no combination of them is zero
for all of them, and so none picks out a person at any site.
"""

from collections.abc import Sequence

from expunge import limits
from expunge.data.tables import Table
from expunge.features.drafting import Draft
from expunge.features.drafting.categories import REPEATED
from expunge.features.drafting.crosses import (
    MOST_CROSSES,
    crosses_for,
    failing_crosses,
    in_steps,
    sampled_rows,
)
from expunge.features.drafting.noisy import Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.expansion import Expansion, is_crossed
from expunge.features.names import column_key
from expunge.features.schema import Schema
from expunge.site_drafts.columns import named
from expunge.site_drafts.format import CrossTrial, SiteDraft

# A site tries a cross for this share of its subjects, beyond a subject for each of the columns' own features.
_SHARE_TRIED = 2 / 3
# It reports this share of those that pass, since the merged schema's crosses will be other ones.
_SHARE_REPORTED = 3 / 4


def try_crosses(own: Schema, table: Table, holdout: float) -> CrossTrial | None:
    """The trial of the schema that a site's draft gives by itself, or None if it has too little to cross.

    It leaves out a share `holdout` of the table's subjects, as training will.
    """
    columns, owners = (
        tuple(column for column in own.columns if is_crossed(column.block)),
        Owners(table.subjects),
    )
    if len(columns) < 2:
        return None
    subjects = (1 - holdout) * Noisy(owners.count).about(owners.count)
    spare = subjects - sum(column.block.size for column in columns)
    crosses = in_steps(
        min(_SHARE_TRIED * spare, MOST_CROSSES / _SHARE_REPORTED, limits.FEATURES - own.layout.width)
    )
    if crosses:
        schema = Schema(version=4, columns=columns, expansion=Expansion(crosses))
        encoded = table.taken(sampled_rows(owners, int(subjects))).encode(schema)
        passing = failing_crosses(schema.layout, encoded).min(initial=schema.layout.crosses)
        crosses = in_steps(_SHARE_REPORTED * passing)
    return CrossTrial(columns=tuple(column.name for column in columns), crosses=crosses)


def merge_expansion(merged: Draft, drafts: Sequence[SiteDraft], notes: list[str]) -> Expansion | None:
    """The expansion for a merged schema, or None if it has no number or category.

    Each column allows the crosses of the best trial that had it. A column that is rare at one site and
    constant at the others is thus crossed no more than that one site can support.
    """
    crossed = {column_key(column.name) for column in merged.schema.columns if is_crossed(column.block)}
    if not crossed:
        return None
    # What a repeated column gave a trial, the columns that it repeats still give.
    usable = crossed | {column_key(name) for name, why in merged.left_out.items() if why == REPEATED}
    trials = [(draft.site, trial) for draft in drafts for trial in draft.trials]
    valid = [(site, trial) for site, trial in trials if trial.keys <= usable]
    wanted = crosses_for(merged.schema.layout, sum(draft.subjects for draft in drafts))
    crosses = min(wanted, *(_allowed(key, drafts, valid) for key in crossed))
    if crosses < min(wanted, *(_allowed(key, drafts, trials) for key in crossed)) / 2:
        lost = {
            column_key(n): repr(n)
            for _, trial in trials
            for n in trial.columns
            if column_key(n) not in usable
        }
        notes.append(
            f"The schema has only {crosses} crosses, as the sites tried theirs with {named(lost.values())}. "
            "For more, delete draft.json in each site's folder, and skip that as they draft again."
        )
    return Expansion(crosses)


def _allowed(key: str, drafts: Sequence[SiteDraft], trials: Sequence[tuple[str, CrossTrial]]) -> int:
    """How many crosses one column allows."""
    if tried := [trial.crosses for _, trial in trials if key in trial.keys]:
        return max(tried)
    # It may vary only between sites, as their names would. Then each must support the crosses by itself.
    showing = [
        draft.site
        for draft in drafts
        if any(column_key(each.name) == key and (each.values or each.scale) for each in draft.columns)
    ]
    return min(
        (max((t.crosses for site, t in trials if site == own), default=0) for own in showing), default=0
    )
