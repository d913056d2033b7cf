"""Compares a service's rules with a full re-mine of its window. Imports numba."""

from collections.abc import Iterator

from streamer.batch_mining import mine
from streamer.model.format_v1 import Rule
from streamer.model.verification_snapshot import VerificationSnapshot
from streamer.settings.mining_settings import BatchSettings


def find_discrepancies(snapshot: VerificationSnapshot) -> Iterator[str]:
    """Yield a description of each error in the service's current or published rules."""
    settings = BatchSettings(**snapshot.settings)
    if snapshot.limited:  # A limited service is exact at the min_count that it reports.
        settings = settings.with_changes({"min_count": snapshot.min_count})
    result = mine(snapshot.to_basket_table(), settings)
    for name in ("baskets", "min_count"):
        if getattr(snapshot, name) != getattr(result, name):
            yield f"{name} is {getattr(snapshot, name):,}, expected {getattr(result, name):,}"
    expected = {rule.id: rule for rule in result.rules()}
    actual = {rule.id: rule for rule in snapshot.rules}
    published_ids = set(snapshot.published)
    for rule_id, rule in (actual | expected).items():
        if rule_id not in actual:
            yield f"missing rule: {rule}"
        elif rule_id not in expected:
            yield f"unexpected rule: {rule}"
        elif actual[rule_id] != rule:
            actual_counts = _get_counts(actual[rule_id])
            yield f"wrong counts: {rule} has {actual_counts}, expected {_get_counts(rule)}"
        elif rule_id not in published_ids:
            yield f"rule not published: {rule}"
    for rule_id in sorted(published_ids - expected.keys() - actual.keys()):
        yield f"removal not published: rule {rule_id}"


def _get_counts(rule: Rule) -> tuple[int, ...]:
    return rule.count, rule.antecedent_count, rule.consequent_count, rule.baskets
