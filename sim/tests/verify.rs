//! `ottla-sim verify`, run as a user runs it.
//!
//! `VERIFY_SEEDS=20` tries each configuration under so many base seeds. Its runs are among those
//! that a default run makes, so that finds whatever they do. `OTTLA_SIM_BIN` names another binary,
//! such as a release build, which is some twenty times as fast.

use std::io::Write;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

const RECOMMENDED: &str = "--client java --set consumer.auto.offset.reset=earliest";

/// What blogs recommend, on Kafka's own flushing.
const CLASSIC: &str = "--defaults kafka --client java:2.8 --set producer.acks=all \
    --set topic.replication.factor=3 --set server.min.insync.replicas=2 \
    --set server.unclean.leader.election.enable=false --set consumer.enable.auto.commit=false";

/// The quickest report that there is.
const BRIEF: &str = "--runs 1 --tolerate crash";

fn run(arguments: &str) -> Output {
    let program = std::env::var_os("OTTLA_SIM_BIN");
    let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_ottla-sim").into()));
    command.arg("verify").args(arguments.split_whitespace()).output().unwrap()
}

fn report(arguments: &str, status: i32) -> Value {
    let output = run(&format!("{arguments} --json"));
    assert_eq!(output.status.code(), Some(status), "{arguments}: {output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The only configuration's part of the report, under each base seed.
fn findings(arguments: &str, status: i32) -> impl Iterator<Item = Value> {
    let seeds = std::env::var("VERIFY_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    (0..seeds).map(move |seed| {
        report(&format!("{arguments} --seed {seed}"), status)["configurations"][0].take()
    })
}

fn failed_items(configuration: &Value) -> Vec<&str> {
    let items = configuration["checklist"].as_array().unwrap().iter();
    items.filter(|item| item["passes"] == false).map(|it| it["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_loses(arguments: &str, (fault, runs): (&str, u32), told: &str, remedy: &[&str]) {
    let runs = if std::env::var_os("VERIFY_SEEDS").is_some() { runs } else { runs / 3 };
    for found in findings(&format!("{arguments} --tolerate {fault} --runs {runs}"), 1) {
        let loss = &found["losses"][0];
        assert!(loss["stories"].to_string().contains(told), "{loss:#}");
        assert!(loss["stories"][0]["lines"].as_array().unwrap().len() <= 14, "{loss:#}");
        assert_eq!(loss["remedy"], json!(remedy), "{loss:#}");
    }
}

#[track_caller]
fn assert_refused(arguments: &str, cause: &str) {
    let output = run(arguments);
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && error.contains(cause), "{arguments}: {output:?}");
}

fn file(contents: impl AsRef<[u8]>) -> (NamedTempFile, String) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    let path = file.path().to_str().unwrap().to_owned();
    (file, path)
}

#[test]
fn the_recommended_settings_lose_nothing_and_stay_available() {
    for found in findings(&format!("{RECOMMENDED} --racks a,b,c --strict --runs 5"), 0) {
        for row in found["faults"].as_array().unwrap() {
            let is_out = row["fault"] == "power-loss-all";
            assert_eq!(
                row["writes_stopped"],
                if is_out { row["probed"].clone() } else { json!(0) }
            );
            assert!(row["records"].as_u64() > Some(0) && row["stored_twice"] == 0, "{row}");
        }
    }
}

#[test]
fn an_application_that_ignores_results_loses_a_send_that_times_out() {
    let arguments = format!("{RECOMMENDED} --ignores-send-results");
    let remedy = ["check the result of every send"];
    assert_loses(&arguments, ("power-loss-all", 90), "delivery.timeout.ms had passed", &remedy);
}

#[test]
fn without_retries_it_loses_one_in_any_failover() {
    let arguments = format!("{RECOMMENDED} --ignores-send-results --set producer.retries=0");
    assert_loses(&arguments, ("crash", 15), "retries=0", &["check the result of every send"]);
}

#[test]
fn a_timeout_that_is_longer_than_a_run_is_judged_by_arithmetic() {
    let timeout = "--ignores-send-results --set producer.delivery.timeout.ms=3600000";
    let remedy = ["check the result of every send"];
    assert_loses(&format!("{RECOMMENDED} {timeout}"), ("partition", 3), "nobody looked", &remedy);
}

#[test]
fn a_power_cut_can_come_sooner_than_any_flush_interval() {
    let flushing = "--set topic.flush.messages=1000 --set topic.flush.ms=20";
    let remedy = ["topic.flush.messages=1"];
    assert_loses(&format!("{RECOMMENDED} {flushing}"), ("power-loss-all", 60), "unsynced", &remedy);
}

#[test]
fn a_leader_that_acknowledges_alone_loses_what_its_followers_lack() {
    let arguments = format!("{RECOMMENDED} --set producer.acks=1");
    assert_loses(&arguments, ("crash", 21), "to match its leader", &["producer.acks=all"]);
}

#[test]
fn an_unclean_election_loses_what_its_winner_lacks() {
    let arguments = format!("{RECOMMENDED} --set topic.unclean.leader.election.enable=true");
    let remedy = ["topic.unclean.leader.election.enable=false"];
    assert_loses(&arguments, ("crash", 45), "became leader", &remedy);
}

#[test]
fn an_only_replica_is_lost_with_its_disk() {
    let arguments = format!("{RECOMMENDED} --set topic.replication.factor=1");
    assert_loses(&arguments, ("lost-disk", 15), "lost its disk", &["topic.replication.factor=3"]);
}

#[test]
fn so_is_a_record_that_only_one_in_sync_replica_had() {
    let arguments = format!("{RECOMMENDED} --set topic.min.insync.replicas=1");
    let remedy = ["topic.min.insync.replicas=2"];
    assert_loses(&arguments, ("lost-disk", 45), "on no other broker", &remedy);
}

#[test]
fn replicas_that_share_a_rack_are_lost_together() {
    let remedy = ["put each replica in a rack of its own"];
    assert_loses(&format!("{RECOMMENDED} --racks a,a,b"), ("lost-rack", 60), "their rack", &remedy);
}

#[test]
fn librdkafka_commits_a_record_that_is_still_being_processed() {
    let arguments = format!("{RECOMMENDED} --client librdkafka");
    let remedy = ["consumer.enable.auto.commit=false"];
    assert_loses(&arguments, ("consumer-crash", 45), "not yet processed", &remedy);
}

#[test]
fn so_does_java_if_another_thread_does_the_work() {
    let seldom = "--set consumer.auto.commit.interval.ms=600000";
    let arguments = format!("{RECOMMENDED} --processes-on-another-thread {seldom}");
    let remedy = ["process each poll's records before the next poll or commit"];
    assert_loses(&arguments, ("consumer-crash", 45), "not yet processed", &remedy);
}

#[test]
fn a_consumer_that_crashes_before_its_first_commit_is_reset_past_records() {
    let remedy = ["consumer.auto.offset.reset=earliest"];
    assert_loses("--client java", ("consumer-crash", 45), "reset=latest", &remedy);
}

#[test]
fn so_is_one_whose_commits_had_one_replica() {
    let arguments = "--client java --set server.offsets.topic.replication.factor=1";
    let remedy = ["consumer.auto.offset.reset=earliest"];
    assert_loses(arguments, ("lost-disk", 30), "no commit to go by", &remedy);
}

#[test]
fn retention_is_judged_against_the_longest_outage() {
    let arguments = format!("{RECOMMENDED} --set server.log.retention.hours=2");
    let remedy = ["topic.retention.ms=172800000"];
    assert_loses(&arguments, ("consumer-crash", 3), "retention ended", &remedy);
    report(&format!("{arguments} --longest-outage 1h --tolerate consumer-crash --runs 1"), 0);
}

#[test]
fn the_classic_checklist_survives_any_one_node_but_not_a_power_cut_on_all() {
    let arguments = format!("{CLASSIC} --set consumer.auto.offset.reset=earliest");
    assert_loses(&arguments, ("power-loss-all", 21), "unsynced", &["topic.flush.messages=1"]);
    let one_node = "--tolerate crash,rolling-restart,partition,lost-disk,power-loss --runs 8";
    for found in findings(&format!("{CLASSIC} {one_node}"), 0) {
        assert_eq!(found["faults"].as_array().unwrap().len(), 5);
    }
}

#[test]
fn without_eligible_replicas_it_does_not_survive_one() {
    let arguments =
        format!("{CLASSIC} --kafka-version 3.x --set consumer.auto.offset.reset=earliest");
    let remedy = ["turn on eligible leader replicas, as Kafka 4.1 does"];
    assert_loses(&arguments, ("lost-disk", 45), "with an empty log", &remedy);
}

#[test]
fn writes_stop_at_a_crash_if_every_replica_must_be_in_sync() {
    let arguments = format!("{RECOMMENDED} --set topic.min.insync.replicas=3 --tolerate crash");
    for found in findings(&format!("{arguments} --runs 20"), 0) {
        let row = &found["faults"][0];
        assert!(
            row["probed"].as_u64() > Some(0) && row["writes_stopped"] == row["probed"],
            "{row}"
        );
        assert_eq!(row["reads_stopped"], 0);
    }
    report(&format!("{arguments} --runs 1 --strict"), 1);
}

#[test]
fn a_report_and_its_replays_are_the_same_each_time() {
    let arguments = format!("{RECOMMENDED} --set producer.acks=1 --tolerate crash --runs 4");
    let first = report(&arguments, 1);
    assert_eq!(report(&arguments, 1), first);
    let story = &first["configurations"][0]["losses"][0]["stories"][0];
    let replay = story["replay"].as_str().unwrap().strip_prefix("ottla verify").unwrap();
    assert_eq!(report(replay, 1)[0]["lines"], story["lines"]);
}

#[test]
fn where_no_client_is_named_the_worst_is_taken() {
    let found = report("--tolerate crash --runs 4", 1)["configurations"][0].take();
    assert_eq!(found["client"], "java:2.8");
    let verdicts = found["clients"].as_array().unwrap().iter().map(|it| &it["loses_messages"]);
    assert_eq!(Vec::from_iter(verdicts), [true, false, false]);
}

#[test]
fn older_names_mean_what_their_successors_do() {
    let (_producer, producer) = file("request.required.acks=-1\nmessage.send.max.retries=3\n");
    let (_consumer, consumer) = file("auto.commit.enable=false\nauto.offset.reset=smallest\n");
    let files = format!("--producer {producer} --consumer {consumer} {BRIEF}");
    let found = report(&files, 0)["configurations"][0].take();
    assert_eq!(failed_items(&found), ["Enough retries, with idempotence"]);

    let queue = "--set producer.producer.type=async --set producer.queue.enqueue.timeout.ms=0";
    let output = String::from_utf8(run(&format!("{files} {queue}")).stdout).unwrap();
    assert!(output.contains("FAIL  Send results are checked") && output.contains("drops records"));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_report() {
    let messy =
        "\u{feff}# C:\\users\r\n  acks : ALL \r\nretries\t7\r\nenable.idempotence=Fa\\\r\n lse";
    let utf16 = Vec::from_iter(messy.encode_utf16().flat_map(u16::to_le_bytes));
    let reports = [b"acks=all\nretries=7\nenable.idempotence=false\n", messy.as_bytes(), &utf16]
        .map(|contents| {
            let (_file, path) = file(contents);
            report(&format!("{RECOMMENDED} {BRIEF} --producer {path}"), 0)
        });
    assert_eq!(
        failed_items(&reports[0]["configurations"][0]),
        ["Enough retries, with idempotence"]
    );
    assert!(reports.iter().all(|report| *report == reports[0]));
}

#[test]
fn a_brokers_other_settings_are_let_through_and_never_shown() {
    let (_file, path) =
        file("ssl.keystore.password=hunter2\nnode.id=${ID}\nplugin.token=hunter2\n");
    let text = report(&format!("{RECOMMENDED} {BRIEF} --server {path}"), 0).to_string();
    assert!(text.contains("plugin.token") && !text.contains("hunter2"));
}

#[test]
fn a_misspelt_or_misplaced_setting_is_named() {
    for (setting, cause) in [
        ("producer.ack=all", "did you mean acks?"),
        ("producer.ACKS=all", "did you mean acks?"),
        ("producer.enable.idempotency=true", "did you mean enable.idempotence?"),
        ("producer.max.retries=9", "did you mean retries?"),
        ("producer.acks=2", "it takes all, -1, 0 or 1"),
        ("consumer.autocommit=false", "did you mean enable.auto.commit?"),
        ("server.min.insync.replica=2", "did you mean min.insync.replicas?"),
        ("server.unclean.leader.election=false", "did you mean unclean.leader.election.enable?"),
        ("topic.min.isr=2", "did you mean min.insync.replicas?"),
        ("topic.log.flush.interval.messages=1", "did you mean flush.messages?"),
        ("server.acks=all", "acks is a producer setting"),
        ("producer.min.insync.replicas=2", "is a topic setting"),
        ("acks=all", "must begin with server."),
    ] {
        assert_refused(&format!("--set {setting}"), cause);
    }
}

#[test]
fn an_impossible_combination_is_named() {
    let (_file, path) = file("acks=all\nrequest.required.acks=1\n");
    for (arguments, cause) in [
        (&*format!("--producer {path}"), "are one setting, and disagree"),
        ("--set producer.acks=1 --set producer.enable.idempotence=true", "cannot go with"),
        ("--set topic.min.insync.replicas=4", "more replicas than the 3"),
        ("--set topic.replication.factor=3 --brokers 2", "takes 3 brokers"),
        ("--client java --set producer.delivery.timeout.ms=10", "Java's client refuses"),
        ("--client java:2.8 --set producer.request.required.acks=-1", "ignores request.required"),
        ("--racks a,b --brokers 3", "each of the 3 brokers"),
        ("--tolerate lost-rack", "--racks"),
        ("--server /no/such/file", "cannot read"),
    ] {
        assert_refused(arguments, cause);
    }
}
