//! Version negotiation, and frames that are not what they should be.

use anyhow::{Context, Result};
use bytes::{Buf, BufMut};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, MetadataRequest, ProduceRequest,
};

use crate::connection::{decode, frame};
use crate::requests::{fetch, message, metadata, produce, text};
use crate::session::Session;

super::cases![
    ApiVersions: advertised_versions,
    ApiVersions since 3: client_software,
    ApiVersions since 5: intended_broker,
    ApiVersions since 5: unsupported_versions,
    Metadata: malformed_frames,
    Produce: pipelining,
];

fn hello() -> ApiVersionsRequest {
    message!(ApiVersionsRequest {
        client_software_name: text("differential"),
        client_software_version: text("1.0")
    })
}

fn advertised_versions(s: &mut Session) -> Result<()> {
    s.ask_for("asking", &hello(), |reply| {
        let epoch = reply.finalized_features_epoch.min(0);
        reply.with_finalized_features_epoch(epoch)
    })
}

fn verdict(reply: ApiVersionsResponse) -> (i16, bool) {
    (reply.error_code, reply.api_keys.is_empty())
}

fn client_software(s: &mut Session) -> Result<()> {
    for name in ["", "a", "a b", "-a", "a-", "a.b-C9", "a_b", "é"] {
        let step = |field| format!("the {field} {name:?}");
        s.ask_for(&step("name"), &hello().with_client_software_name(text(name)), |reply| {
            format!("{:?}", verdict(reply))
        })?;
        s.ask_for(&step("version"), &hello().with_client_software_version(text(name)), |reply| {
            reply.error_code
        })?;
    }
    Ok(())
}

fn intended_broker(s: &mut Session) -> Result<()> {
    let own = s.arrange(&metadata(&[]))?.cluster_id;
    for (cluster, cluster_id) in [("this", own), ("another", Some(text("another"))), ("no", None)] {
        for node_id in [-1, 1, 2] {
            let request = hello().with_cluster_id(cluster_id.clone()).with_node_id(node_id);
            s.ask_for(&format!("{cluster} cluster, node {node_id}"), &request, |reply| {
                format!("{:?}", verdict(reply))
            })?;
        }
    }
    Ok(())
}

/// A request header in the flexible layout, with correlation id 1 and a null client id.
fn header(key: i16, version: i16) -> Vec<u8> {
    let mut header = Vec::new();
    header.put_i16(key);
    header.put_i16(version);
    header.put_i32(1);
    header.put_slice(&[0xff, 0xff, 0]);
    header
}

fn unsupported_versions(s: &mut Session) -> Result<()> {
    for version in [6, i16::MAX, -1] {
        let step = format!("ApiVersions v{version}");
        let payload =
            [&header(ApiKey::ApiVersions as i16, version)[..], b"a body of the future"].concat();
        let reply = s.send_bytes(&step, &frame(&payload))?.pop();
        s.note(
            &format!("{step}, read as v0"),
            reply.map(|reply| decode::<ApiVersionsRequest>(reply, 0, 1)).transpose()?,
        );
    }
    for version in 0..=2 {
        // acks=1, a timeout, and no topics.
        let payload =
            [&header(ApiKey::Produce as i16, version)[..10], &[0, 1, 0, 0, 1, 0, 0, 0, 0, 0]]
                .concat();
        s.send_bytes(&format!("Produce v{version}"), &frame(&payload))?;
        s.exercise(ApiKey::Produce as i16, version);
    }
    let (fetch, list_offsets, metadata, vote) = (1, 2, 3, 52);
    for (key, version) in [
        (fetch, 3),
        (list_offsets, 0),
        (metadata, 14),
        (metadata, -1),
        (vote, 0),
        (4, 0),
        (999, 0),
        (-1, 0),
    ] {
        let payload = [header(key, version), vec![0; 64]].concat();
        s.send_bytes(&format!("API {key} v{version}"), &frame(&payload))?;
    }
    Ok(())
}

fn malformed_frames(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    let good = s.encode(&metadata(&[&topic.name]))?;
    let body = 10 + "differential".len() + usize::from(s.version >= 9);
    let huge_count: &[u8] =
        if s.version >= 9 { &[0xff, 0xff, 0xff, 0xff, 0x07] } else { &[0x7f, 0xff, 0xff, 0xff] };

    s.send_bytes("a good frame", &frame(&good))?;
    s.send_bytes("an empty frame", &frame(&[]))?;
    s.send_bytes("a negative size", &[0xff; 4])?;
    s.send_bytes("a size above the limit", &((100 << 20) + 1_u32).to_be_bytes())?;
    s.send_bytes("HTTP", b"GET / HTTP/1.1\r\n\r\n")?;
    for length in [1, 7, 9, 12, body, body + 5, good.len() - 1] {
        s.send_bytes(&format!("cut {} bytes short", good.len() - length), &frame(&good[..length]))?;
    }
    s.send_bytes("bytes after the body", &frame(&[&good[..], b"extra"].concat()))?;
    s.send_bytes("a null client id", &frame(&[&good[..8], &[0xff, 0xff], &good[22..]].concat()))?;
    s.send_bytes(
        "a client id that is not UTF-8",
        &frame(&[&good[..8], &[0, 1, 0xff], &good[22..]].concat()),
    )?;
    s.send_bytes(
        "an array longer than the frame",
        &frame(&[&good[..body], huge_count, &[0; 8]].concat()),
    )?;
    if s.version >= 9 {
        let tagged = metadata(&[&topic.name]).with_unknown_tagged_field(77, "new".into());
        s.ask::<MetadataRequest>("an unknown tagged field", &tagged)?;
    }
    Ok(())
}

fn pipelining(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 3, &[])?;
    // The Fetch waits out its time, and all that follows must wait behind it.
    let waiting = fetch(&[(&topic, 2, 0)]).with_min_bytes(1).with_max_wait_ms(30);
    let mut frames = frame(&s.encode(&waiting)?);
    for (sequence, acks) in (0..).zip([-1, 1, 0, -1, 1, -1]) {
        let batch = s.batch(1).sent_by(1, 0, sequence).encode();
        frames.extend(frame(&s.encode(
            &produce(&[(&topic, 0, batch.clone()), (&topic, 1, batch)]).with_acks(acks),
        )?));
    }
    let replies = s.send_bytes("a Fetch and six Produces at once", &frames)?;
    let first = replies.first().context("nothing was answered")?.clone().get_i32();
    for reply in replies.into_iter().skip(1) {
        let id = reply.clone().get_i32();
        s.note("the next reply answers", id - first);
        s.note("the next reply", decode::<ProduceRequest>(reply, s.version, id)?);
    }
    s.read_back(&topic, 1)
}
