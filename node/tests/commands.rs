//! `ottla topic`, `ottla produce` and `ottla consume`, run as a user runs them.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, Command, Output, Stdio};

use anyhow::{Result, ensure};
use ottla_tests::{Node, free_port, wait};

/// Runs commands against one address.
struct Shell {
    address: String,
    _node: Option<Node>,
}

impl Shell {
    fn new() -> Result<Self> {
        let node = Node::start(&[])?;
        Ok(Self { address: node.address.clone(), _node: Some(node) })
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
        command.args(line.split(' ')).args(["--bootstrap-server", &self.address]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, line: &str, input: &[u8]) -> Result<Output> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input)?;
        file.rewind()?;
        Ok(self.command(line).stdin(file).output()?)
    }

    /// Expects success with no complaint, and returns the output.
    fn pipe(&self, line: &str, input: &[u8]) -> Result<Vec<u8>> {
        let output = self.run(line, input)?;
        ensure!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
        Ok(output.stdout)
    }

    fn ok(&self, line: &str) -> Result<String> {
        Ok(String::from_utf8(self.pipe(line, b"")?)?)
    }

    /// Expects failure, and returns its one line.
    fn error(&self, line: &str, input: &[u8]) -> Result<String> {
        let output = self.run(line, input)?;
        let error = String::from_utf8(output.stderr)?;
        ensure!(output.status.code() == Some(1) && error.lines().count() == 1, "{line}: {error}");
        Ok(error)
    }

    /// The rows of `topic describe`, with single spaces between their cells.
    fn describe(&self, topic: &str) -> Result<Vec<String>> {
        let report = self.ok(&format!("topic describe {topic}"))?;
        Ok(report.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect())
    }
}

/// Waits for a command to end by itself, and returns its exit code and its complaints.
fn ending(mut child: Child) -> Result<(Option<i32>, String)> {
    let status = wait::for_value("the command to end", || Ok(child.try_wait()?));
    child.kill()?;
    let mut complaints = String::new();
    child.stderr.take().unwrap().read_to_string(&mut complaints)?;
    Ok((status?.code(), complaints))
}

#[test]
fn a_topic_is_created_altered_and_deleted() -> Result<()> {
    let shell = Shell::new()?;
    let created = shell.ok("topic create orders --partitions 2 --config retention.ms=60000")?;
    assert_eq!(created, "Created topic \"orders\" with 2 partitions.\n");
    assert!(shell.error("topic create --topic orders", b"")?.contains("TopicAlreadyExists"));
    shell.ok("topic create orders --if-not-exists")?;
    assert_eq!(shell.ok("topic list")?, "orders\n");

    shell.pipe("produce orders --partition 1", b"a\nb\n")?;
    let rows = shell.describe("orders")?;
    assert!(rows[4].starts_with("1 ") && rows[4].ends_with(" 0 2"), "{rows:?}");
    assert_eq!(rows[6..], ["SETTING VALUE SOURCE", "retention.ms 60000 topic"]);

    shell.ok(
        "topic alter orders --partitions 3 --config retention.bytes=7 --delete-config retention.ms",
    )?;
    assert_eq!(shell.describe("orders")?[8..], ["retention.bytes 7 topic"]);
    assert!(shell.error("topic alter orders --partitions 1", b"")?.contains("InvalidPartitions"));

    shell.ok("topic delete orders --yes")?;
    assert_eq!(shell.ok("topic list")?, "");
    assert!(shell.error("topic delete orders --yes", b"")?.contains("does not exist"));
    shell.ok("topic delete orders --yes --if-exists").map(drop)
}

#[test]
fn an_alteration_with_an_invalid_part_changes_nothing() -> Result<()> {
    let shell = Shell::new()?;
    shell.ok("topic create orders --partitions 4")?;
    let before = shell.describe("orders")?;
    shell.error("topic alter orders --partitions 3 --config retention.ms=5000", b"")?;
    shell.error("topic alter orders --partitions 5 --config retention.ms=soon", b"")?;
    assert_eq!(shell.describe("orders")?, before);
    Ok(())
}

#[test]
fn a_value_from_the_brokers_file_is_not_called_a_default() -> Result<()> {
    let node = Node::start(&[("log.retention.hours", "1")])?;
    let shell = Shell { address: node.address.clone(), _node: Some(node) };
    shell.ok("topic create orders")?;
    assert!(shell.describe("orders --all")?.contains(&"retention.ms 3600000 inherited".into()));
    Ok(())
}

#[test]
fn consume_and_the_node_name_the_offset_of_a_damaged_batch() -> Result<()> {
    let node = Node::start(&[])?;
    let shell = Shell { address: node.address.clone(), _node: None };
    shell.pipe("produce t", b"whole\n")?;
    shell.pipe("produce t", b"rotten\n")?;
    let launch = node.stop()?;
    let segment = &ottla_tests::segments(&launch.data(), "t", 0)?[0];
    let mut bytes = std::fs::read(segment)?;
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(segment, bytes)?;

    let node = launch.start()?;
    let shell = Shell { address: node.address.clone(), _node: None };
    let error = shell.error("consume t --from-beginning --exit-at-end", b"")?;
    assert!(error.contains("at offset 1") && error.contains("damaged"), "{error}");
    assert!(node.process.log()?.contains("starts at offset 1"));
    Ok(())
}

#[test]
fn a_pipe_cannot_confirm_a_deletion() -> Result<()> {
    let shell = Shell::new()?;
    shell.ok("topic create orders")?;
    assert!(shell.error("topic delete orders", b"y\n")?.contains("--yes"));
    assert_eq!(shell.ok("topic list")?, "orders\n");
    Ok(())
}

#[test]
fn bytes_pass_through_pipes_unchanged_in_every_codec() -> Result<()> {
    let shell = Shell::new()?;
    let every_byte: Vec<u8> = (0..=255).cycle().take(200_000).collect();
    let input =
        [b"plain\n\n carriage return\r\n", &every_byte[..], b"no newline at the end"].concat();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        shell.pipe(&format!("produce {codec} --compression-codec {codec}"), &input)?;
        let output = shell.pipe(&format!("consume {codec} --from-beginning --exit-at-end"), b"")?;
        assert!(output.strip_suffix(b"\n") == Some(&input), "{codec}");
    }
    Ok(())
}

#[test]
fn consume_starts_stops_and_prints_as_its_flags_say() -> Result<()> {
    let shell = Shell::new()?;
    shell.pipe("produce t --key-separator =>", b"a=>1\nb=>2=>3\nc=>4\n")?;
    assert_eq!(shell.ok("consume --topic t --from-beginning --max-messages 2")?, "1\n2=>3\n");
    let fields = "--print-partition --print-offset --print-key";
    assert_eq!(
        shell.ok(&format!("consume t --partition 0 --offset 2 --exit-at-end {fields}"))?,
        "0\t2\tc\t4\n"
    );
    assert_eq!(shell.ok("consume t --timeout-ms 300")?, "");
    assert_eq!(shell.ok("consume t --exit-at-end")?, "");

    assert!(shell.error("consume t --partition 0 --offset 9", b"")?.contains("no offset 9"));
    assert!(shell.error("consume t --partition 1", b"")?.contains("no partition 1"));
    assert!(shell.error("consume missing", b"")?.contains("does not exist"));
    Ok(())
}

#[test]
fn produce_names_the_first_line_that_was_not_stored() -> Result<()> {
    let shell = Shell::new()?;
    shell.ok("topic create t --config max.message.bytes=20000")?;
    let error = shell.error("produce t --key-separator :", b"a:1\nno key\nc:3\n")?;
    assert!(error.contains("line 2") && error.contains("no \":\""), "{error}");
    let error = shell.error("produce t", &[&b"2\n"[..], &[b'x'; 30_000]].concat())?;
    assert!(error.contains("line 2") && error.contains("max.message.bytes"), "{error}");
    assert_eq!(shell.ok("consume t --from-beginning --exit-at-end")?, "1\n2\n");
    Ok(())
}

#[test]
fn produce_reports_a_failure_while_its_input_is_still_open() -> Result<()> {
    let shell = Shell::new()?;
    shell.ok("topic create t --config max.message.bytes=100")?;
    let mut produce = shell.command("produce t").spawn()?;
    writeln!(produce.stdin.as_mut().unwrap(), "{}", "x".repeat(200))?;
    assert_eq!(ending(produce)?.0, Some(1));
    Ok(())
}

#[test]
fn consume_follows_new_records_and_partitions_until_its_reader_leaves() -> Result<()> {
    let shell = Shell::new()?;
    shell.pipe("produce t", b"first\n")?;
    let mut consume = shell.command("consume t --from-beginning --timeout-ms 600000").spawn()?;
    let mut lines = BufReader::new(consume.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap()?, "first");
    shell.ok("topic alter t --partitions 2")?;
    shell.pipe("produce t --partition 1", b"second\n")?;
    assert_eq!(lines.next().unwrap()?, "second");

    drop(lines);
    assert_eq!(ending(consume)?, (Some(0), String::new()));
    Ok(())
}

#[test]
fn a_broker_that_is_not_there_is_named_in_one_line() -> Result<()> {
    let shell = Shell { address: format!("127.0.0.1:{}", free_port()?), _node: None };
    for line in ["topic list", "produce t", "consume t"] {
        let error = shell.error(line, b"lost\n")?;
        assert!(error.contains(&format!("cannot reach a broker at {}", shell.address)), "{error}");
    }
    Ok(())
}

#[test]
fn an_error_does_not_pass_control_characters_on() -> Result<()> {
    let error = Shell::new()?.error("topic create ../\x1b[2J", b"")?;
    assert!(error.contains("InvalidTopic") && !error.contains('\x1b'), "{error}");
    Ok(())
}

#[test]
fn verify_without_the_simulator_says_how_to_install_it() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let alone = directory.path().join("ottla");
    std::fs::hard_link(env!("CARGO_BIN_EXE_ottla"), &alone)?;
    let output = Command::new(alone).args(["verify", "--json"]).env("PATH", "").output()?;
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr)?.contains("cargo install --locked --path sim"));
    Ok(())
}
