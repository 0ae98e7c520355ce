use ottla_sim::{Campaign, simulate, swarm};
use tracing::Level;

#[test]
fn a_slice_of_seeds_commits_much_through_many_faults_and_passes() {
    let campaign = Campaign {
        seeds: 0..24,
        nodes: None,
        time_limit: None,
        check_determinism: false,
        keep_going: true,
    };
    let summary = campaign.run(drop);
    assert!(summary.violations.is_empty(), "{:#?}", summary.violations);
    assert!(summary.median_records() >= 200 && summary.median_faults() >= 5, "{summary}");
}

#[test]
fn equal_seeds_give_equal_traces_whether_or_not_anyone_reads_them() {
    let traces = [100, 101, 102].map(|seed| {
        let trace = simulate(seed, None, |world| swarm(world, None)).trace_hash;
        assert_eq!(
            simulate(seed, Some(Level::TRACE), |world| swarm(world, None)).trace_hash,
            trace
        );
        trace
    });
    assert!(traces[0] != traces[1] && traces[1] != traces[2]);
}

#[test]
fn a_wait_that_never_ends_is_a_violation() {
    let report = simulate(0, None, |_| ottla_sim::demand("nothing", std::future::pending()));
    assert!(report.violation.unwrap().contains("stalled"));
}
