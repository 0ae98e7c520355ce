use super::*;

const TOPIC: Topic = Topic { number: 0, generation: 0 };
const PARTITION: Partition = Partition { topic: TOPIC, index: 0 };

fn value(serial: u32) -> Value {
    Value { partition: PARTITION, producer: 0, serial }
}

/// Each record's time is ten times its serial, and it takes 100 bytes.
fn send(value: Value) -> Send {
    let timestamp = Some(Timestamp(10 * i64::from(value.serial)));
    Send { value, max_bytes: 100, timestamp, idempotent: true }
}

fn entry(offset: i64, value: Value) -> Entry {
    Entry { offset: Offset(offset), value: Some(value), timestamp: send(value).timestamp.unwrap() }
}

#[derive(Default)]
struct Story(History);

impl Story {
    /// Records 0, 1 and 2, acknowledged at those offsets.
    fn of_three_records() -> Story {
        (0..3).fold(Story::default(), |story, n| story.sent(n).acknowledged(n, n.into()))
    }

    fn then(mut self, event: Event) -> Story {
        self.0.push(event);
        self
    }

    fn sent(self, serial: u32) -> Story {
        self.then(Event::Sent(send(value(serial))))
    }

    fn acknowledged(self, serial: u32, offset: i64) -> Story {
        self.then(Event::Acknowledged { value: value(serial), offset: Offset(offset) })
    }

    fn observed(self, answer: Answer) -> Story {
        let began = self.0.now();
        self.then(Event::Observed { partition: PARTITION, began, answer })
    }

    fn read_entries(self, from: i64, entries: Vec<Entry>) -> Story {
        self.observed(Answer::Records { from: Offset(from), entries })
    }

    fn read(self, from: i64, serials: &[u32]) -> Story {
        let entries = (from..).zip(serials).map(|(offset, serial)| entry(offset, value(*serial)));
        self.read_entries(from, entries.collect())
    }

    fn earliest(self, offset: i64, clock: i64) -> Story {
        self.observed(Answer::Earliest { offset: Offset(offset), clock: Timestamp(clock) })
    }

    fn found(self, target: Target, found: Option<(i64, i64)>) -> Story {
        let found = found.map(|(offset, time)| (Offset(offset), Timestamp(time)));
        self.observed(Answer::Found { target, found, start: Offset(0) })
    }

    fn retaining(self, bytes: Option<u64>, ms: Option<i64>) -> Story {
        self.then(Event::RetentionAsked { topic: TOPIC, bytes, ms })
    }

    #[track_caller]
    fn shows(self, expected: &[Kind]) {
        let anomalies = self.0.check();
        let kinds: BTreeSet<_> = anomalies.iter().map(|anomaly| anomaly.kind).collect();
        assert_eq!(kinds, expected.iter().copied().collect(), "{anomalies:#?}");
    }
}

#[test]
fn a_send_of_unknown_outcome_may_be_stored_or_not() {
    let story = || Story::of_three_records().sent(3).then(Event::Settled);
    story().read(0, &[0, 1, 2]).shows(&[]);
    story().read(0, &[0, 1, 2, 3]).shows(&[]);
}

#[test]
fn a_record_replaced_after_its_acknowledgement_or_a_read_has_changed() {
    Story::of_three_records().sent(3).read(2, &[3]).shows(&[Kind::Changed]);
    Story::default().sent(0).sent(1).read(0, &[0]).read(0, &[1]).shows(&[Kind::Changed]);
}

#[test]
fn a_broker_s_timestamp_may_be_anything_but_may_not_change() {
    let story = || Story::default().then(Event::Sent(Send { timestamp: None, ..send(value(0)) }));
    let later = Entry { timestamp: Timestamp(7), ..entry(0, value(0)) };
    story().read_entries(0, vec![later]).shows(&[]);
    story().read(0, &[0]).read_entries(0, vec![later]).shows(&[Kind::Changed]);
}

#[test]
fn a_record_at_two_offsets_is_a_duplicate_only_with_idempotence() {
    Story::of_three_records().read(3, &[2]).shows(&[Kind::Duplicate]);
    let plain = Send { idempotent: false, ..send(value(0)) };
    Story::default().then(Event::Sent(plain)).read(0, &[0, 0]).shows(&[]);
}

#[test]
fn a_producer_s_later_record_at_an_earlier_offset_is_reordered() {
    let story = Story::default().sent(0).sent(1);
    story.acknowledged(0, 1).acknowledged(1, 0).shows(&[Kind::Reordered]);
}

#[test]
fn a_record_placed_before_what_was_there_when_it_was_sent_is_reordered() {
    let story = Story::default().observed(Answer::Latest(Offset(5)));
    story.sent(0).acknowledged(0, 4).shows(&[Kind::Reordered]);
}

#[test]
fn a_read_that_skips_an_offset_has_a_gap() {
    let entries = vec![entry(0, value(0)), entry(2, value(2))];
    Story::of_three_records().read_entries(0, entries).shows(&[Kind::Gap]);
    Story::of_three_records().read_entries(0, vec![entry(1, value(1))]).shows(&[Kind::Gap]);
}

#[test]
fn a_record_that_is_garbled_unsent_retimed_or_of_an_older_topic_is_foreign() {
    let topic = Topic { generation: 1, ..TOPIC };
    let stray = Value { partition: Partition { topic, index: 0 }, ..value(0) };
    let garbled = Entry { value: None, ..entry(0, value(0)) };
    let retimed = Entry { timestamp: Timestamp(1), ..entry(0, value(0)) };
    for entry in [garbled, entry(0, value(9)), retimed, entry(0, stray)] {
        let story = Story::default().sent(0).then(Event::Sent(send(stray)));
        story.read_entries(0, vec![entry]).shows(&[Kind::Foreign]);
    }
}

#[test]
fn a_refused_record_must_not_be_read_even_before_the_refusal() {
    let story = Story::default().sent(0).read(0, &[0]);
    story.then(Event::Refused { value: value(0) }).shows(&[Kind::RefusedButStored]);
}

#[test]
fn a_latest_offset_regresses_only_if_it_was_asked_for_afterwards() {
    let answer = || Answer::Latest(Offset(2));
    Story::of_three_records().observed(answer()).shows(&[Kind::Regressed]);
    let slow = Event::Observed { partition: PARTITION, began: Moment(5), answer: answer() };
    Story::of_three_records().then(slow).shows(&[]);
}

#[test]
fn a_record_missing_from_the_final_read_is_unseen_unless_its_topic_is_deleted() {
    let story = || Story::of_three_records().read(0, &[0, 1, 2]);
    story().then(Event::Settled).read(0, &[0, 1]).shows(&[Kind::Unseen]);
    let deleted = Event::Changed { topic: TOPIC, description: None };
    story().then(deleted).then(Event::Settled).shows(&[]);
}

#[test]
fn records_leave_only_as_far_as_a_deletion_asks() {
    let asked = || Event::TrimAsked { partition: PARTITION, before: Offset(1) };
    Story::of_three_records().earliest(1, 0).then(asked()).shows(&[Kind::Vanished]);
    Story::of_three_records().then(asked()).earliest(1, 0).shows(&[]);
    Story::of_three_records().then(asked()).earliest(2, 0).shows(&[Kind::Vanished]);
}

#[test]
fn records_leave_only_as_far_as_retention_allows() {
    let by_size = || Story::of_three_records().retaining(Some(200), None);
    by_size().earliest(1, 0).shows(&[]);
    by_size().earliest(2, 0).shows(&[Kind::Vanished]);
    let by_time = || Story::of_three_records().retaining(None, Some(100));
    by_time().earliest(2, 115).shows(&[]);
    by_time().earliest(3, 115).shows(&[Kind::Vanished]);
}

#[test]
fn deleted_records_must_not_come_back() {
    let story = || {
        let trimmed = Event::Trimmed { partition: PARTITION, before: Offset(2) };
        Story::of_three_records().then(trimmed)
    };
    story().earliest(0, 0).shows(&[Kind::Undeleted]);
    story().read(1, &[1]).shows(&[Kind::Undeleted]);
    let expired = Story::of_three_records().retaining(Some(0), None).earliest(2, 0);
    expired.earliest(1, 0).shows(&[Kind::Undeleted]);
}

#[test]
fn a_search_by_time_must_give_the_first_record_that_is_late_enough() {
    let search = |found| Story::of_three_records().found(Target::Time(Timestamp(5)), found);
    search(Some((1, 10))).shows(&[]);
    for wrong in [None, Some((0, 0)), Some((2, 20)), Some((1, 11))] {
        search(wrong).shows(&[Kind::WrongSearch]);
    }
}

#[test]
fn a_search_for_the_greatest_time_must_give_it() {
    let search = |found| Story::of_three_records().found(Target::Greatest, found);
    search(Some((2, 20))).shows(&[]);
    search(Some((1, 10))).shows(&[Kind::WrongSearch]);
    search(None).shows(&[Kind::WrongSearch]);
}

#[test]
fn allowed_loss_excuses_what_came_before_it_and_nothing_after() {
    let story = || {
        let story = Story::of_three_records().then(Event::LossAllowed { topic: TOPIC });
        story.sent(3).acknowledged(3, 1).then(Event::Settled)
    };
    story().read(0, &[0, 3]).shows(&[]);
    story().read(0, &[0]).shows(&[Kind::Unseen]);
}

#[test]
fn an_answer_to_a_question_asked_just_before_an_allowed_loss_is_not_held_against_the_new_log() {
    let loss = Event::LossAllowed { topic: TOPIC };
    let story = Story::of_three_records();
    let (began, answer) = (story.0.now(), Answer::Latest(Offset(3)));
    let story = story.then(loss).then(Event::Observed { partition: PARTITION, began, answer });
    story.observed(Answer::Latest(Offset(0))).shows(&[]);
}

#[test]
fn the_loss_of_a_tail_excuses_nothing_before_it() {
    let story = || {
        let loss = Event::TailLost { partition: PARTITION, from: Offset(2) };
        Story::of_three_records().then(loss).sent(3).then(Event::Settled)
    };
    story().read(0, &[0, 1, 3]).shows(&[]);
    story().read(0, &[0, 3]).shows(&[Kind::Changed]);
    story().read(0, &[0]).shows(&[Kind::Unseen]);
}

#[test]
fn the_final_read_is_judged_whole_though_an_election_interrupts_it() {
    let story = || {
        let loss = Event::TailLost { partition: PARTITION, from: Offset(3) };
        Story::of_three_records().then(Event::Settled).read(0, &[0]).then(loss)
    };
    story().read(1, &[1, 2]).shows(&[]);
    story().read(1, &[1]).shows(&[Kind::Unseen]);
}

#[test]
fn the_destruction_of_records_excuses_them_and_no_others() {
    let story = |from, to| {
        let loss = Event::Destroyed { partition: PARTITION, offsets: Offset(from)..Offset(to) };
        let story = Story::of_three_records().then(loss).then(Event::Settled);
        story.read_entries(0, vec![entry(0, value(0)), entry(2, value(2))])
    };
    story(1, 2).shows(&[]);
    story(0, 1).shows(&[Kind::Gap, Kind::Unseen]);
    story(1, 2).read(3, &[1]).shows(&[]);
    story(1, 2).read(3, &[0]).shows(&[Kind::Duplicate]);
}

#[test]
fn a_listing_must_show_every_acknowledged_change() {
    let with = |partitions| Description { partitions, ..Description::default() };
    let changed = |description| Event::Changed { topic: TOPIC, description };
    let listed = |partitions| Event::Listed([(TOPIC.name(), with(partitions))].into());
    let story = || Story::default().then(changed(Some(with(2))));
    story().then(listed(2)).shows(&[]);
    story().then(listed(1)).shows(&[Kind::AdminChangeLost]);
    story().then(Event::Listed(BTreeMap::new())).shows(&[Kind::AdminChangeLost]);
    story().then(changed(None)).then(listed(2)).shows(&[Kind::AdminChangeLost]);
}

#[test]
fn a_producer_id_must_not_be_given_twice() {
    let given = |id| Event::ProducerIdGiven(ProducerId(id));
    Story::default().then(given(1)).then(given(2)).shows(&[]);
    Story::default().then(given(1)).then(given(1)).shows(&[Kind::ProducerIdReused]);
}
