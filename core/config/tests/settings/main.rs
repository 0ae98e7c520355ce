//! The settings as an operator and an admin client meet them.

mod cluster;
mod files;
mod listeners;
mod live;
mod table;
mod topics;

use ottla_config::{BrokerConfig, ConfigError, Host, NodeConfig, Overrides};

fn host() -> Host {
    Host { cores: 8, memory_bytes: 16 << 30, name: "rack1-a".to_owned() }
}

fn load(
    file: impl AsRef<[u8]>,
    overrides: &[&str],
) -> Result<(NodeConfig, Vec<String>), ConfigError> {
    let overrides: Vec<_> = overrides.iter().map(|&text| text.to_owned()).collect();
    NodeConfig::load(Some(("server.properties", file.as_ref())), &overrides, &host())
}

#[track_caller]
fn node(file: impl AsRef<[u8]>) -> NodeConfig {
    load(file, &[]).unwrap().0
}

#[track_caller]
fn warnings(file: &str) -> Vec<String> {
    load(file, &[]).unwrap().1
}

#[track_caller]
fn error(file: impl AsRef<[u8]>) -> String {
    load(file, &[]).unwrap_err().to_string()
}

/// A broker that was started with this file, and has had no live change.
#[track_caller]
fn broker(file: &str) -> BrokerConfig {
    BrokerConfig::resolve(&node(file), &Overrides::new(), &Overrides::new())
}

fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|&(key, text)| (key.to_owned(), text.to_owned())).collect()
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{message:?} does not say {part:?}");
    }
}
