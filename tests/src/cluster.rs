//! Several real nodes, each of which keeps its ports and its data over restarts.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::{Connection, Launch, Port, Process, Quorum, Router, wait};

/// Its nodes are killed when it is dropped, and those that are not quiet print their logs.
pub struct Cluster {
    members: BTreeMap<i32, Member>,
}

struct Member {
    /// Dropped before the directory that `launch` holds.
    process: Option<Process>,
    launch: Option<Launch>,
    host: Ipv4Addr,
    port: Port,
    controller_port: Port,
    is_broker: bool,
    earlier_logs: String,
}

/// Setting up.
impl Cluster {
    /// Reserves ports for nodes 1 to `size`, and starts none.
    pub fn reserve(size: i32) -> Result<Self> {
        let member = |id| {
            let (port, controller_port) = (Port::reserve()?, Port::reserve()?);
            let (host, (process, launch, is_broker, earlier_logs)) =
                (Ipv4Addr::LOCALHOST, Default::default());
            let member =
                Member { process, launch, host, port, controller_port, is_broker, earlier_logs };
            Ok((id, member))
        };
        Ok(Self { members: (1..=size).map(member).collect::<Result<_>>()? })
    }

    /// Starts three nodes that are brokers and voters, each as `adjust` has it, and waits for them.
    pub fn of_three(adjust: impl Fn(i32, Launch) -> Launch) -> Result<Self> {
        Self::of_three_on(|_| Ipv4Addr::LOCALHOST, adjust)
    }

    pub(crate) fn of_three_on(
        host: impl Fn(i32) -> Ipv4Addr,
        adjust: impl Fn(i32, Launch) -> Launch,
    ) -> Result<Self> {
        let mut cluster = Self::reserve(3)?;
        cluster.members.iter_mut().for_each(|(&id, member)| member.host = host(id));
        for id in 1..=3 {
            let (own, controller) = (cluster.address(id), cluster.controller_address(id));
            let launch = Launch::bare()?
                .set("node.id", id)
                .set("listeners", format!("PLAINTEXT://{own},CONTROLLER://{controller}"))
                .set("controller.listener.names", "CONTROLLER")
                .set("controller.quorum.voters", cluster.voters(1..=3));
            cluster.add_broker(id, adjust(id, launch))?;
        }
        cluster.wait_for_brokers()?;
        Ok(cluster)
    }

    /// Starts a node that serves clients at [`Self::address`], and waits for nothing.
    pub fn add_broker(&mut self, id: i32, launch: Launch) -> Result<()> {
        self.member(id).is_broker = true;
        self.add_node(id, launch)
    }

    /// Starts a node that need not serve clients, and waits for nothing.
    pub fn add_node(&mut self, id: i32, launch: Launch) -> Result<()> {
        self.member(id).launch = Some(launch);
        self.start(id)
    }

    pub fn address(&self, id: i32) -> String {
        format!("{}:{}", self.members[&id].host, self.members[&id].port.number)
    }

    pub fn controller_address(&self, id: i32) -> String {
        format!("{}:{}", self.members[&id].host, self.members[&id].controller_port.number)
    }

    /// A value for `controller.quorum.voters`.
    pub fn voters(&self, ids: impl IntoIterator<Item = i32>) -> String {
        let voter = |id| format!("{id}@{}", self.controller_address(id));
        ids.into_iter().map(voter).collect::<Vec<_>>().join(",")
    }

    pub fn launch(&self, id: i32) -> &Launch {
        self.members[&id].launch.as_ref().expect("the node has been added")
    }

    /// The node's data directory, unless `log.dirs` says otherwise.
    pub fn data(&self, id: i32) -> PathBuf {
        self.launch(id).data()
    }

    fn member(&mut self, id: i32) -> &mut Member {
        self.members.get_mut(&id).expect("the node has been reserved")
    }
}

/// Starting and stopping.
impl Cluster {
    /// Starts a node that is down, and waits for nothing.
    pub fn start(&mut self, id: i32) -> Result<()> {
        ensure!(self.member(id).process.is_none(), "node {id} is running");
        self.member(id).process = Some(self.launch(id).spawn()?);
        Ok(())
    }

    pub fn process(&mut self, id: i32) -> Result<&mut Process> {
        self.member(id).process.as_mut().with_context(|| format!("node {id} is down"))
    }

    /// Stops a node with SIGTERM, and expects success.
    pub fn stop(&mut self, id: i32) -> Result<()> {
        let status = self.process(id)?.terminate()?;
        ensure!(status.success(), "SIGTERM ended node {id} with {status}");
        self.note_end(id)
    }

    /// Kills nodes with SIGKILL, at one instant as far as they can tell.
    pub fn kill(&mut self, ids: &[i32]) -> Result<()> {
        if ids.len() > 1 {
            ids.iter().try_for_each(|&id| self.process(id)?.freeze())?;
        }
        ids.iter().try_for_each(|&id| self.process(id)?.kill().and_then(|()| self.note_end(id)))
    }

    /// Kills a node and deletes its data directory.
    pub fn wipe(&mut self, id: i32) -> Result<()> {
        self.kill(&[id])?;
        Ok(fs::remove_dir_all(self.data(id))?)
    }

    fn note_end(&mut self, id: i32) -> Result<()> {
        let member = self.member(id);
        if let Some(process) = member.process.take() {
            member.earlier_logs += &(process.log()? + "(the process ended)\n");
        }
        Ok(())
    }

    /// What every node has logged, in all its runs.
    pub fn logs(&self) -> String {
        let log = |(id, member): (_, &Member)| {
            let now = member.process.as_ref().and_then(|process| process.log().ok());
            format!("--- node {id} ---\n{}{}", member.earlier_logs, now.unwrap_or_default())
        };
        self.members.iter().map(log).collect()
    }
}

/// Asking and waiting.
impl Cluster {
    pub fn connect(&self, id: i32) -> Result<Connection> {
        Connection::open(&self.address(id))
    }

    pub fn router(&self) -> Router {
        let brokers = self.members.iter().filter(|(_, member)| member.is_broker);
        Router(brokers.map(|(&id, _)| self.address(id)).collect())
    }

    /// The id of a partition's leader, once it has one.
    pub fn leader(&self, topic: &str, partition: i32) -> Result<i32> {
        wait::for_value("a leader", || {
            let mut placements = self.router().on_any(|broker| broker.placements(topic))?;
            Ok(placements.swap_remove(partition as usize).leader.map(|(id, _)| id))
        })
    }

    pub fn quorum(&self) -> Result<Quorum> {
        self.router().on_any(Connection::quorum)
    }

    /// Waits until each running broker lists just the running brokers.
    pub fn wait_for_brokers(&mut self) -> Result<()> {
        self.wait_on_each("the brokers to know each other", |broker, running| {
            Ok(broker.brokers()? == running)
        })
    }

    /// Waits until each running broker says that every partition of the topic has a leader, and
    /// just the running brokers in its ISR.
    pub fn wait_until_in_sync(&mut self, topic: &str) -> Result<()> {
        self.wait_on_each("the running brokers to be the ISR", |broker, running| {
            Ok(broker.placements(topic)?.iter().all(|it| it.leader.is_some() && it.isr == running))
        })
    }

    /// Waits until just these nodes vote, each once.
    pub fn wait_for_voters(&mut self, ids: &[i32]) -> Result<()> {
        self.wait_on_each(&format!("nodes {ids:?} to be the voters"), |broker, _| {
            Ok(broker.quorum()?.voters.iter().map(|(id, _)| id).eq(ids))
        })
    }

    /// Waits until a wiped node votes with its new directory, where it had `before` the wipe.
    pub fn wait_for_new_vote(&mut self, id: i32, before: &Quorum) -> Result<()> {
        self.wait_on_each(&format!("node {id} to get its vote back"), |broker, _| {
            let voters = broker.quorum()?.voters;
            let is_due = |(now, old): (&(i32, u128), &(i32, u128))| {
                now.0 == old.0 && (now.1 != old.1) == (now.0 == id)
            };
            Ok(voters.len() == before.voters.len() && voters.iter().zip(&before.voters).all(is_due))
        })
    }

    /// Fails at once if a node ends by itself.
    fn wait_on_each(
        &mut self,
        what: &str,
        holds: impl Fn(&mut Connection, &[i32]) -> Result<bool>,
    ) -> Result<()> {
        let serves = |id: &i32| self.members[id].is_broker && self.members[id].process.is_some();
        let running: Vec<_> = self.members.keys().copied().filter(serves).collect();
        wait::until(what, || {
            let mut processes = self.members.values_mut().flat_map(|member| &mut member.process);
            processes.try_for_each(Process::ensure_running)?;
            for &id in &running {
                match self.connect(id).and_then(|mut broker| holds(&mut broker, &running)) {
                    Ok(true) => {}
                    Err(error) if !crate::is_retriable(&error) => return Err(error),
                    Ok(false) | Err(_) => return Ok(false),
                }
            }
            Ok(true)
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.members.values().flat_map(|member| &member.launch).any(|launch| !launch.quiet) {
            eprintln!("{}", self.logs());
        }
    }
}
