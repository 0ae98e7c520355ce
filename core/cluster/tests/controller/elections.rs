//! Who leads a partition and who could, after each of many histories.
//!
//! A row is what happens, and then the partition's state, in which each digit is a broker.

use ottla_cluster::{
    AlterSettings, Broker, ChangeStandings, Doubt, ElectLeaders, Election, IsrChange, LogReport,
    NewTopic, Partition, ReassignPartitions, RegisterBroker, ReplicaReport, ReportReplicas,
    Resource, Standing, UnregisterBroker,
};
use ottla_config::{Alteration, Edit};
use ottla_wire::{BrokerId, DirectoryId, LeaderEpoch, Offset, PartitionId};

use self::Event::*;
use crate::node::{Node, broker, registration, topic};
use crate::operations::{assigned, brokers};

#[derive(Clone, Copy, Debug)]
enum Event {
    Fence(i32),
    /// The same run is heard from again, or needs no more relief.
    Return(i32),
    Drain(i32),
    /// The broker starts for the first time, or after a clean stop.
    Start(i32),
    /// The broker starts after an unclean stop.
    Crash(i32),
    /// The broker starts with a new disk.
    Wipe(i32),
    Unregister(i32),
    /// The leader asks to have the follower in the ISR.
    Join(i32),
    /// The leader asks to have the follower out of the ISR.
    Lag(i32),
    /// The replica reports its log's last epoch and its end.
    Log(i32, i32, i64),
    Empty(i32),
    Damaged(i32),
    Broken(i32),
    Move(&'static [i32]),
    Cancel,
    Elect(Election),
    Set(&'static str, &'static str),
}

type Row<'a> = (&'a [Event], &'a str);

/// Leaves brokers 1 and 2 eligible, and 3 stale.
const ALL_DOWN: &[Event] = &[Fence(3), Fence(2), Fence(1)];

#[test]
fn a_replica_that_leaves_the_isr_is_eligible_while_nothing_can_commit_without_it() {
    check(
        &[],
        &[
            (&[], "leader 1, isr 123"),
            (&[Fence(1)], "leader 2, isr 23"),
            (&[Fence(3)], "leader 1, isr 12"),
            (&[Fence(3), Join(3)], "leader 1, isr 12"),
            (&[Fence(3), Fence(2)], "leader 1, isr 1, eligible 2"),
            (&[Lag(3), Lag(2)], "leader 1, isr 1, eligible 2"),
            (&[Lag(3), Lag(2), Fence(1)], "leader 2, isr 2, eligible 1"),
            (&[Lag(3), Lag(2), Join(2)], "leader 1, isr 12"),
            (&[Lag(3), Lag(2), Join(3)], "leader 1, isr 13"),
            (&[Lag(3), Lag(2), Set("min.insync.replicas", "1")], "leader 1, isr 1, min 1"),
            (&[Set("min.insync.replicas", "3"), Lag(3)], "leader 1, isr 12, min 3, eligible 3"),
        ],
    );
    check(
        ALL_DOWN,
        &[
            (&[], "eligible 12"),
            (&[Return(3), Log(3, 0, 5)], "eligible 12"),
            (&[Return(2)], "leader 2, isr 2, eligible 1"),
            (&[Start(1)], "leader 1, isr 1, eligible 2"),
        ],
    );
}

#[test]
fn a_replica_that_stopped_uncleanly_does_not_lead_on_its_own_word() {
    check(
        &[],
        &[
            (&[Crash(1)], "leader 2, isr 23"),
            (&[Crash(1), Join(1)], "leader 2, isr 123"),
            (&[Lag(3), Crash(2)], "leader 1, isr 1, unclean 2"),
            (&[Lag(3), Crash(2), Fence(1), Log(2, 0, 9), Log(3, 0, 5)], "eligible 1, unclean 2"),
            (&[Move(&[1]), Crash(1)], "replicas 1, leader 1, isr 1, min 1"),
        ],
    );
    check(
        ALL_DOWN,
        &[
            (&[Crash(2), Log(2, 0, 9)], "eligible 1, unclean 2"),
            (&[Crash(2), Start(2)], "eligible 1, unclean 2"),
            (&[Crash(2), Return(1)], "leader 1, isr 1, unclean 2"),
        ],
    );
}

#[test]
fn the_greatest_log_leads_once_enough_candidates_have_reported() {
    check(
        &[ALL_DOWN, &[Crash(1), Crash(2)]].concat(),
        &[
            (&[Log(1, 0, 9)], "unclean 12"),
            (&[Log(1, 0, 9), Fence(2)], "unclean 12"),
            (&[Log(1, 0, 5), Log(2, 0, 9)], "leader 2, isr 2, unclean 1"),
            (&[Log(1, 0, 9), Log(2, 1, 5)], "leader 2, isr 2, unclean 1"),
            (&[Log(2, 0, 9), Log(1, 0, 9)], "leader 1, isr 1, unclean 2"),
            (&[Damaged(1), Log(2, 0, 5)], "leader 2, isr 2, lost 1"),
            (&[Damaged(1), Damaged(2)], "lost 12"),
            // A report ends with the run that made it.
            (&[Log(1, 0, 9), Crash(1), Log(2, 0, 5)], "unclean 12"),
            // Every replica that is up is waited for, and may turn out to hold the most.
            (&[Return(3), Log(1, 0, 5), Log(2, 0, 5)], "unclean 12"),
            (&[Return(3), Log(1, 0, 5), Log(2, 0, 5), Log(3, 0, 7)], "leader 3, isr 3, unclean 12"),
        ],
    );
}

#[test]
fn a_lost_replica_counts_as_an_answer_and_leads_only_when_nothing_better_can_come() {
    check(
        &[],
        &[
            (&[Wipe(1)], "leader 2, isr 23"),
            (&[Broken(1)], "leader 2, isr 23"),
            (&[Lag(3), Wipe(1)], "leader 2, isr 2, lost 1"),
        ],
    );
    // A damaged replica may be mended, but one that is only being added never held anything.
    check(
        &[Move(&[1, 2]), Move(&[1, 2, 3]), Broken(2), Broken(1)],
        &[
            (&[Damaged(1), Log(2, 0, 5), Empty(3)], "lost 12"),
            (&[Log(1, 0, 9), Log(2, 0, 5), Damaged(3)], "leader 1, isr 1"),
        ],
    );
    check(
        ALL_DOWN,
        &[
            (&[Wipe(1), Empty(1)], "eligible 2, lost 1"),
            (&[Wipe(1), Crash(1)], "eligible 2, lost 1"),
            (&[Wipe(1), Empty(1), Return(3), Log(3, 0, 5)], "eligible 2, lost 1"),
            (&[Wipe(1), Empty(1), Return(2)], "leader 2, isr 2, lost 1"),
            (&[Wipe(1), Empty(1), Crash(2), Log(2, 0, 9)], "leader 2, isr 2, lost 1"),
            (&[Crash(2), Log(2, 0, 9), Unregister(1)], "leader 2, isr 2, lost 1"),
            (&[Wipe(1), Wipe(2), Empty(1), Empty(2)], "lost 12"),
            (&[Wipe(1), Wipe(2), Empty(1), Empty(2), Return(3), Log(3, 0, 5)], "leader 3, isr 3"),
        ],
    );
}

#[test]
fn a_stale_replica_leads_only_if_the_operator_says_so() {
    const ALLOW: Event = Set("unclean.leader.election.enable", "true");
    check(
        ALL_DOWN,
        &[
            (&[Elect(Election::Unclean)], "eligible 12"),
            (&[Return(3), Log(3, 0, 5), Elect(Election::Preferred)], "eligible 12"),
            (&[Return(3), Log(3, 0, 5), Elect(Election::Unclean)], "leader 3, isr 3"),
            (&[Return(3), Log(3, 0, 5), ALLOW], "leader 3, isr 3"),
            (&[ALLOW, Return(3), Damaged(3)], "eligible 12"),
            (&[ALLOW, Return(3), Return(2)], "leader 2, isr 2, eligible 1"),
        ],
    );
}

#[test]
fn the_preferred_replica_takes_over_when_asked_if_it_is_in_sync_and_active() {
    const ELECT: Event = Elect(Election::Preferred);
    check(
        &[Start(1)],
        &[
            (&[ELECT], "leader 2, isr 23"),
            (&[Join(1)], "leader 2, isr 123"),
            (&[Join(1), ELECT], "leader 1, isr 123"),
            (&[Join(1), Lag(3), Drain(1), ELECT], "leader 2, isr 12"),
        ],
    );
}

#[test]
fn a_draining_broker_keeps_only_what_no_other_can_take() {
    check(
        &[],
        &[
            (&[Drain(1)], "leader 2, isr 23"),
            (&[Drain(3), Join(3)], "leader 1, isr 12"),
            (&[Drain(3), Return(3), Join(3)], "leader 1, isr 123"),
            (&[Lag(3), Drain(1)], "leader 2, isr 12"),
            (&[Lag(3), Drain(1), Drain(2)], "leader 2, isr 12"),
            (&[Lag(3), Drain(1), Join(3)], "leader 2, isr 23"),
            (&[Lag(3), Lag(2), Drain(1)], "leader 2, isr 2, eligible 1"),
            (&[Lag(3), Lag(2), Drain(2), Drain(1)], "leader 1, isr 1, eligible 2"),
        ],
    );
}

#[test]
fn a_reassignment_drops_no_replica_before_enough_of_its_target_are_in_sync() {
    check(
        &[],
        &[
            (&[Move(&[3, 2, 1])], "replicas 321, leader 1, isr 123"),
            (&[Move(&[2, 3, 4])], "replicas 2341, leader 1, isr 123"),
            (&[Move(&[2, 3, 4]), Join(4)], "replicas 234, leader 2, isr 234"),
            (&[Move(&[1, 4, 5]), Join(4)], "replicas 14523, leader 1, isr 1234"),
            (&[Move(&[1, 4, 5]), Join(4), Cancel], "leader 1, isr 123"),
            (&[Move(&[1, 2, 4]), Move(&[1, 2, 5]), Join(5)], "replicas 125, leader 1, isr 125"),
            (&[Move(&[1, 2, 4]), Move(&[1, 2, 5]), Cancel], "leader 1, isr 123"),
        ],
    );
    check(
        &[Lag(3), Lag(2)],
        &[
            (&[Move(&[3])], "replicas 312, leader 1, isr 1, eligible 2"),
            (&[Move(&[3]), Join(3)], "replicas 3, leader 3, isr 3, min 1"),
            (&[Move(&[2, 3, 4]), Join(4)], "replicas 2341, leader 1, isr 14"),
            (&[Move(&[2, 3, 4]), Join(4), Cancel], "replicas 2341, leader 1, isr 14"),
            (&[Move(&[2, 3, 4]), Join(4), Join(3)], "replicas 234, leader 3, isr 34"),
        ],
    );
}

#[test]
fn the_minimum_rises_only_as_a_new_replica_enters_the_isr() {
    let lone = || (Node::found(), topic("assigned", 1));
    check_from(
        lone,
        &[],
        &[
            (&[], "replicas 1, leader 1, isr 1, min 1"),
            (&[Start(2)], "replicas 12, leader 1, isr 1, min 1"),
            (&[Start(2), Join(2)], "replicas 12, leader 1, isr 12"),
            (&[Start(2), Join(2), Fence(2)], "replicas 12, leader 1, isr 1, eligible 2"),
            (&[Start(2), Start(3), Join(3)], "leader 1, isr 13"),
            (&[Start(2), Start(3), Start(4), Join(2), Join(3)], "leader 1, isr 123"),
            (&[Start(2), Cancel, Start(3)], "replicas 1, leader 1, isr 1, min 1"),
        ],
    );
}

/// Each row begins with a partition on brokers 1, 2 and 3 of five, and with these events.
fn check(first: &[Event], rows: &[Row]) {
    let five = || {
        let mut node = Node::found();
        (2..=5).for_each(|id| node.register(broker(id)));
        (node, assigned(&[(0, &[1, 2, 3])]))
    };
    check_from(five, first, rows);
}

fn check_from(begin: impl Fn() -> (Node, NewTopic), first: &[Event], rows: &[Row]) {
    let mut failures = Vec::new();
    for (events, expected) in rows {
        let (mut node, topic) = begin();
        let id = PartitionId { topic: node.create(topic).unwrap(), index: 0 };
        for event in first.iter().chain(*events) {
            let before = node.image().partition(id).unwrap().clone();
            happen(&mut node, id, &before, *event);
            let after = node.image().partition(id).unwrap().clone();
            let has_new_epoch = after.leader_epoch > before.leader_epoch;
            assert!(after.leader == before.leader || has_new_epoch, "{event:?} of {events:?}");
        }
        let found = describe(node.image().partition(id).unwrap());
        if found != *expected {
            failures.push(format!("{events:?} ends in {found:?}, and not in {expected:?}"));
        }
    }
    assert!(failures.is_empty(), "after {first:?}:\n{}", failures.join("\n"));
}

/// What the controller refuses changes nothing, which the row's outcome shows.
fn happen(node: &mut Node, id: PartitionId, partition: &Partition, event: Event) {
    let (image, epoch) = (node.image(), partition.leader_epoch);
    let run = |broker| image.broker(BrokerId(broker)).unwrap().run;
    let stand = |broker, standing| ChangeStandings(vec![(BrokerId(broker), run(broker), standing)]);
    let report = |broker, report| ReportReplicas {
        broker: BrokerId(broker),
        run: run(broker),
        reports: vec![(id, report)],
    };
    let log = |broker, log| report(broker, ReplicaReport::Log(epoch, log));
    let whole = |last_epoch, end| LogReport::Whole { last_epoch, end: Offset(end) };
    let change_isr = |joining, leaving| {
        let change = IsrChange { version: partition.version, joining, leaving };
        report(partition.leader.expect("a leader asks").0, ReplicaReport::Isr(change))
    };
    let start = |id| {
        let known = image.broker(BrokerId(id)).cloned().unwrap_or(broker(id));
        registration(&image, Broker { standing: Standing::Active, ..known })
    };
    let reassign = |target| ReassignPartitions {
        targets: vec![(id, target)],
        may_change_replication_factor: true,
    };
    match event {
        Fence(broker) => node.submit(stand(broker, Standing::Fenced)),
        Return(broker) => node.submit(stand(broker, Standing::Active)),
        Drain(broker) => node.submit(stand(broker, Standing::Draining)),
        Start(broker) => node.submit(start(broker)),
        Crash(broker) => {
            node.submit(RegisterBroker { doubt: Some(Doubt::StoppedUncleanly), ..start(broker) })
        }
        Wipe(broker) => {
            let mut wiped = start(broker);
            wiped.broker.disk = DirectoryId::from_random(image.version().into());
            node.submit(wiped)
        }
        Unregister(broker) => node.submit(UnregisterBroker(BrokerId(broker))),
        Join(broker) => node.submit(change_isr(vec![(BrokerId(broker), run(broker))], vec![])),
        Lag(broker) => node.submit(change_isr(vec![], vec![BrokerId(broker)])),
        Log(broker, last, end) => node.submit(log(broker, whole(Some(LeaderEpoch(last)), end))),
        Empty(broker) => node.submit(log(broker, whole(None, 0))),
        Damaged(broker) => node.submit(log(broker, LogReport::Damaged)),
        Broken(broker) => node.submit(report(broker, ReplicaReport::Broken(epoch))),
        Move(target) => node.submit(reassign(Some(brokers(target)))).map(drop),
        Cancel => node.submit(reassign(None)).map(drop),
        Elect(election) => node.submit(ElectLeaders { election, partitions: vec![id] }).map(drop),
        Set(key, value) => {
            let edits = [(key.to_owned(), Edit::Set(value.to_owned()))].into();
            let topic = Resource::Topic(image.topic_by_id(id.topic).unwrap().name.to_string());
            let alterations = [(topic, Alteration { replaces_all: false, edits })].into();
            node.submit(AlterSettings { alterations, validate_only: false }).map(drop)
        }
    }
    .unwrap();
}

/// Leaves out empty sets, the replicas if they are 123, and the minimum ISR if it is 2.
fn describe(partition: &Partition) -> String {
    let digits = |ids: &[BrokerId]| ids.iter().map(BrokerId::to_string).collect::<String>();
    let sorted = |mut ids: Vec<BrokerId>| {
        ids.sort();
        digits(&ids)
    };
    let doubted = |doubt| {
        let known = partition.last_known.iter().filter(|(_, known)| **known == doubt);
        sorted(known.map(|(id, _)| *id).collect())
    };
    // The order in which a partition grows goes by its topic's id.
    let replicas = partition.replicas.clone();
    let parts = [
        ("replicas", if partition.grows { sorted(replicas) } else { digits(&replicas) }, "123"),
        ("leader", digits(partition.leader.as_slice()), ""),
        ("isr", sorted(partition.isr.clone()), ""),
        ("min", partition.min_isr.to_string(), "2"),
        ("eligible", sorted(partition.eligible.clone()), ""),
        ("unclean", doubted(Doubt::StoppedUncleanly), ""),
        ("lost", doubted(Doubt::Lost), ""),
    ];
    let told = parts.iter().filter(|(_, value, usual)| value != usual);
    told.map(|(name, value, _)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}
