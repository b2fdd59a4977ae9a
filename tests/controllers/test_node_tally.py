"""The running counts of a cache's nodes."""

from hypothesis import given
from hypothesis import strategies as st

from tkm.api.node_status import CacheOnNode, NodeReport
from tkm.controllers.cache.node_tally import NodeFacts, NodeTally

STATES = st.builds(
    CacheOnNode,
    digest=st.sampled_from(["new", "old"]),
    state=st.sampled_from(["Ready", "Failed"]),
    reason=st.sampled_from(["NoSpace", "Denied"]),
    older_revisions=st.sampled_from([{}, {"L4": "older"}]),
)
REPORTS = st.builds(NodeReport, caches=st.dictionaries(st.sampled_from(["ours", "theirs"]), STATES, min_size=1))
MEMBERS = st.builds(NodeFacts, st.sampled_from([{"pool": "gpu"}, {"pool": "gpu", "a": "b"}, {}]), REPORTS | st.none())


@given(st.lists(st.tuples(st.sampled_from("abcdefgh"), MEMBERS | st.none()), min_size=10))
def test_the_counts_equal_a_count_of_all_nodes_after_every_change(changes):
    members = {}
    tally = NodeTally("ours", {"pool": "gpu"}, members)
    for name, new in changes:
        old = members.pop(name, None)
        members |= {name: new} if new else {}
        tally.update(name, old, new)

        selected = {name: each.report for name, each in members.items() if each.labels}
        states = {name: report.caches.get("ours") for name, report in selected.items() if report}
        current = {name: state for name, state in states.items() if state and state.digest == "new"}
        failed = sorted(name for name, state in current.items() if state.state == "Failed")
        with_gap = sum(bool(state.older_revisions) for state in current.values())
        assert (tally.selected, tally.live) == (len(selected), len(states))
        assert tally.count("new", "Ready") == len(current) - len(failed)
        assert tally.gaps("new") == [("L4", "older", with_gap)] * bool(with_gap)
        size, sample = tally.sample("new", "Failed")
        assert (size, sorted(sample)[:3]) == (len(failed), failed[:3])
        assert {state.reason for state in sample.values()} == {current[name].reason for name in failed}
