//! Finds the workers behind the names of `cluster.workers`, and keeps asking each how it is.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http_body_util::BodyExt;
use hyper::Request;
use itertools::Itertools;
use parking_lot::Mutex;
use sandbar_common::settings::HostAndPort;
use sandbar_common::{Error, ErrorCode, Result};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::body::Body;
use url::Url;

use super::links::{Links, broken};
use super::protocol::{PROBE, Report, blame};
use super::{Node, NodeInfo, NodeState};

const PROBE_PERIOD: Duration = Duration::from_secs(1);
const LOOKUP_PERIOD: Duration = Duration::from_secs(2);
/// How long a starting server waits for its names, and then for its workers.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Members {
    names: Vec<Arc<Name>>,
    _lookups: Vec<AbortOnDropHandle<()>>,
}

/// One entry of `cluster.workers`.
struct Name {
    text: String,
    links: Arc<Links>,
    members: Mutex<BTreeMap<SocketAddr, Probed>>,
}

/// With the task that probes it.
type Probed = (Arc<Member>, AbortOnDropHandle<()>);

/// One address.
struct Member {
    address: SocketAddr,
    url: Url,
    links: Arc<Links>,
    /// Held during a probe, so that answers are noted in their order.
    turn: tokio::sync::Mutex<()>,
    seen: Mutex<Seen>,
}

#[derive(Clone, Default)]
struct Seen {
    /// The latest, however old.
    report: Option<Report>,
    /// Why the last probe failed, if it did.
    problem: Option<Error>,
}

impl Members {
    /// Workers that are down are no obstacle, but ones that the secret cannot protect are.
    pub async fn start(names: &[HostAndPort], links: &Arc<Links>) -> Result<Self> {
        let names = Vec::from_iter(names.iter().map(|HostAndPort(text)| {
            Arc::new(Name {
                text: text.clone(),
                links: Arc::clone(links),
                members: Mutex::default(),
            })
        }));
        let found = join_all(names.iter().map(|name| timeout(PATIENCE, name.look_up())));
        let found = Vec::from_iter(found.await.into_iter().map(Result::unwrap_or_default));
        for address in found.iter().flatten() {
            let covered = links.trust.ensure_covers(address.ip());
            covered.map_err(|error| error.context("cluster.workers"))?;
        }
        for (name, addresses) in names.iter().zip(&found) {
            name.update(addresses);
        }
        timeout(PATIENCE, recheck(&names)).await.ok();
        let follow = |name: &Arc<Name>| tokio::spawn(Arc::clone(name).follow());
        let _lookups = Vec::from_iter(names.iter().map(follow).map(AbortOnDropHandle::new));
        Ok(Self { names, _lookups })
    }

    pub async fn recheck(&self) {
        recheck(&self.names).await;
    }

    pub fn active(&self) -> Vec<Node> {
        let active = members(&self.names).into_iter().filter_map(|member| {
            let seen = member.seen.lock().clone();
            let is_active = seen.state() == NodeState::Active;
            let (report, url) = (seen.report.filter(|_| is_active)?, member.url.clone());
            let cores = report.load.cores;
            Some((report.id, Node { url, cores }))
        });
        let distinct = active.unique_by(|(id, _)| id.clone());
        distinct.map(|(_, node)| node).collect()
    }

    pub fn list(&self) -> Vec<NodeInfo> {
        let nodes = self.names.iter().flat_map(|name| name.list());
        let distinct = nodes
            .sorted_by_key(|node| node.problem.is_some())
            .unique_by(|node| node.id.clone().or_else(|| node.uri.clone()));
        distinct.sorted_by_key(|node| node.uri.clone()).collect()
    }
}

/// In the order of their addresses.
fn members(names: &[Arc<Name>]) -> Vec<Arc<Member>> {
    let members = names.iter().flat_map(|name| name.members());
    members.sorted_by_key(|member| member.address).collect()
}

/// A worker that is known to be silent is not waited for again.
async fn recheck(names: &[Arc<Name>]) {
    let probes = members(names).into_iter().map(|member| async move {
        if member.seems_well() {
            let _turn = member.turn.lock().await;
            if member.seems_well() {
                member.probe().await;
            }
        }
    });
    join_all(Vec::from_iter(probes)).await;
}

impl Name {
    /// Empty if that fails.
    async fn look_up(&self) -> Vec<SocketAddr> {
        let found = tokio::net::lookup_host(self.text.clone()).await;
        found.map(Vec::from_iter).unwrap_or_default()
    }

    /// When DNS has no answer the members stay, and their probes tell whether they are there.
    fn update(&self, addresses: &[SocketAddr]) {
        let mut members = self.members.lock();
        members.retain(|address, _| addresses.is_empty() || addresses.contains(address));
        for &address in addresses {
            if !members.contains_key(&address)
                && let Some(member) = Member::new(address, &self.links)
            {
                let probing = tokio::spawn(Arc::clone(&member).follow());
                members.insert(address, (member, AbortOnDropHandle::new(probing)));
            }
        }
    }

    /// Looks the name up again and again, and logs what has changed.
    async fn follow(self: Arc<Self>) {
        let mut logged: Vec<NodeInfo> = Vec::new();
        loop {
            let nodes = self.list();
            for node in &nodes {
                let is_same = |it: &NodeInfo| {
                    (&it.uri, &it.id, it.state) == (&node.uri, &node.id, node.state)
                        && it.problem == node.problem
                };
                let uri = node.uri.as_deref().unwrap_or_default();
                match &node.problem {
                    _ if logged.iter().any(is_same) => {}
                    Some(problem) => tracing::warn!("{problem}"),
                    None => tracing::info!("Worker {uri} is {}", node.state.name()),
                }
            }
            logged = nodes;
            sleep(LOOKUP_PERIOD).await;
            let addresses = self.look_up().await;
            self.update(&addresses);
        }
    }

    fn members(&self) -> Vec<Arc<Member>> {
        let members = self.members.lock();
        members.values().map(|(it, _)| Arc::clone(it)).collect()
    }

    /// A name such as `localhost` has an address of each family, and its worker may listen on one.
    /// So the addresses of a family in which nothing has ever answered are left out, unless they
    /// are all that there is.
    fn list(&self) -> Vec<NodeInfo> {
        let members = self.members();
        let Some(first) = members.first() else {
            let problem = format!("Cannot find the address of worker {}", self.text);
            return vec![NodeInfo {
                problem: Some(problem),
                ..Seen::default().info(format!("http://{}", self.text))
            }];
        };
        let answering = members.iter().filter(|member| member.has_answered());
        let mut families = Vec::from_iter(answering.map(|member| member.address.is_ipv4()));
        if families.is_empty() {
            families.push(first.address.is_ipv4());
        }
        let shown = (members.iter()).filter(|it| families.contains(&it.address.is_ipv4()));
        let uri = |member: &Member| member.url.as_str().trim_end_matches('/').to_owned();
        shown.map(|it| it.seen.lock().info(uri(it))).collect()
    }
}

impl Member {
    /// `None` for an address that no URL can hold, such as one with an IPv6 zone.
    fn new(address: SocketAddr, links: &Arc<Links>) -> Option<Arc<Self>> {
        let is_local = address.ip().is_loopback();
        let scheme = if is_local { "http" } else { "https" };
        Some(Arc::new(Self {
            address,
            url: Url::parse(&format!("{scheme}://{address}")).ok()?,
            links: Arc::clone(links),
            turn: tokio::sync::Mutex::default(),
            seen: Mutex::default(),
        }))
    }

    fn seems_well(&self) -> bool {
        self.seen.lock().problem.is_none()
    }

    /// If only with a refusal.
    fn has_answered(&self) -> bool {
        let seen = self.seen.lock();
        let code = seen.problem.as_ref().map(Error::code);
        seen.report.is_some() || code == Some(ErrorCode::RemoteTaskError)
    }

    async fn follow(self: Arc<Self>) {
        loop {
            let turn = self.turn.lock().await;
            self.probe().await;
            drop(turn);
            sleep(PROBE_PERIOD).await;
        }
    }

    async fn probe(&self) {
        let answer = self.links.in_time(self.ask()).await;
        let mut seen = self.seen.lock();
        match answer {
            Ok(report) => (seen.report, seen.problem) = (Some(report), None),
            Err(status) => seen.problem = Some(blame(self.address, &status)),
        }
    }

    async fn ask(&self) -> Result<Report, Status> {
        let request = Request::get(PROBE).body(Body::empty());
        let body = self.links.call(self.address, request).await?;
        let body = body.collect().await.map_err(|cause| broken(&cause))?;
        let report = serde_json::from_slice(&body.to_bytes());
        report.map_err(|_| Status::failed_precondition("what answers there is no worker"))
    }
}

impl Seen {
    fn state(&self) -> NodeState {
        match (&self.report, &self.problem) {
            (Some(report), None) => NodeState::answering(report.is_draining),
            _ => NodeState::Inactive,
        }
    }

    fn info(&self, uri: String) -> NodeInfo {
        let report = self.report.as_ref();
        NodeInfo {
            id: report.map(|report| report.id.clone()),
            version: report.and(Some(env!("CARGO_PKG_VERSION"))),
            uri: Some(uri),
            is_coordinator: false,
            state: self.state(),
            problem: self.problem.as_ref().map(|it| it.message().to_owned()),
            load: report.filter(|_| self.problem.is_none()).map(|it| it.load),
        }
    }
}
