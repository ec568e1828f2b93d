//! Gives each script 16 TCP ports that no other script on the machine was given.
//!
//! A run claims a block by binding the UDP port of its first number. The kernel gives that to one process, and
//! takes it back however the process ends.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    ops::Range,
};

use tokio::sync::Mutex;

use crate::{
    base::blocking,
    model::{Fault, FaultKind},
    runner::Executor,
};

const BLOCK: u16 = 16;
/// Below PyTorch's 29500, Kubernetes' node ports, and those that the kernel gives to outgoing connections.
const BLOCKS: Range<u16> = 10_000 / BLOCK..29_000 / BLOCK;

/// The blocks of one attempt, by slot. All phases without items share one, so that a later one can reach an earlier one's server.
#[derive(Default)]
pub struct Ports(Mutex<HashMap<Option<usize>, Block>>);

struct Block {
    first: u16,
    _claim: Option<UdpSocket>,
}

impl Ports {
    /// The first port of the block.
    pub async fn for_slot(&self, slot: Option<usize>, executor: &dyn Executor) -> Result<u16, Fault> {
        let mut blocks = self.0.lock().await;
        if let Some(block) = blocks.get(&slot) {
            return Ok(block.first);
        }
        let mut candidates = Vec::from_iter(BLOCKS.map(|number| number * BLOCK));
        candidates.retain(|first| blocks.values().all(|block| block.first != *first));
        fastrand::shuffle(&mut candidates);
        for first in candidates {
            if let Some(block) = blocking(move || claim(first)).await
                && executor.claim_ports(first).await?
            {
                blocks.insert(slot, block);
                return Ok(first);
            }
        }
        Err(FaultKind::Engine.because("no block of 16 TCP ports is free for $JOBRUN_PORT"))
    }
}

/// None if another run has the block, or another program one of its ports.
fn claim(first: u16) -> Option<Block> {
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    // Where jobrun may not use the network at all, nothing can be checked.
    let claim = match UdpSocket::bind((Ipv4Addr::LOCALHOST, first)) {
        Err(error) if is_taken(&error) => return None,
        claim => claim.ok(),
    };
    let is_used = |port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_err_and(|error| is_taken(&error));
    (!(first..first + BLOCK).any(is_used)).then_some(Block { first, _claim: claim })
}
