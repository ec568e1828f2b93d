//! A wrapped command's ticket for one lease.
//!
//! Its containers do not die with jobrun, so the ticket must not either. After a kill it holds its cards, on
//! the engine and on the board, until the watchdog has removed those containers.

use std::{io, process::Stdio, sync::Arc};

use tokio::process::{Child, Command};

use super::{machine::WrapMachine, settings::WrapContext};
use crate::{
    cards::{
        Kind,
        queue::{JointLedger, Ledger, TicketInfo},
    },
    model::{
        event::Event,
        outcome::{Fault, FaultKind},
    },
    runner::{
        board::{BoardEntry, BoardLedger},
        docker::LastingTicket,
    },
};

pub struct Ticket {
    pub ledger: Arc<dyn Ledger>,
    on_engine: Option<LastingTicket>,
    on_board: Option<BoardTicket>,
}

struct BoardTicket {
    entry: BoardEntry,
    /// A shell that keeps the entry locked until the watchdog has ended.
    keeper: Child,
}

impl Ticket {
    /// It is outside the queue at first.
    pub async fn open(machine: &WrapMachine, kind: &Arc<Kind>, claimant: TicketInfo) -> Result<Self, Fault> {
        let context = &machine.context;
        let board_ledger = |ticket: &BoardTicket, claimant| -> Arc<dyn Ledger> {
            Arc::new(BoardLedger::new(ticket.entry.clone(), kind, claimant))
        };
        let Some(engine) = machine.reached_engine() else {
            let on_board = BoardTicket::post(context, &claimant).await?;
            return Ok(Self { ledger: board_ledger(&on_board, claimant), on_engine: None, on_board: Some(on_board) });
        };
        // It names no engine, so that runs on this one heed it on the board too. A script may remove the engine's ticket.
        let on_engine = engine.start_ticket(kind, claimant.clone(), context).await?;
        let mut on_board = None;
        if engine.engine.is_on_this_machine() {
            let posted = BoardTicket::post(context, &claimant).await;
            on_board = posted.map_err(|fault| context.events.send(Event::OtherQueueLost { why: fault.reason })).ok();
        }
        let other = on_board.as_ref().map(|ticket| board_ledger(ticket, claimant));
        let ledger = Arc::new(JointLedger::new(on_engine.ledger.clone(), other, context.events.clone()));
        Ok(Self { ledger, on_engine: Some(on_engine), on_board })
    }

    /// Frees its cards. If the engine does not answer, the run's cleanup removes the ticket there.
    pub async fn close(self) {
        self.ledger.leave().await.ok();
        if let Some(BoardTicket { entry, mut keeper }) = self.on_board {
            entry.withdraw().await;
            keeper.kill().await.ok();
        }
        if let Some(ticket) = self.on_engine {
            ticket.end().await;
        }
    }
}

impl BoardTicket {
    async fn post(context: &WrapContext, claimant: &TicketInfo) -> Result<Self, Fault> {
        // A run may have several.
        let name = format!("{}.{:08x}", claimant.run, fastrand::u32(..));
        let entry = BoardEntry::post(&name, claimant.to_json()).await?;
        let keeper = start_keeper(&entry, context);
        Ok(Self { keeper: keeper.map_err(|error| FaultKind::Engine.io("cannot start a shell", &error))?, entry })
    }
}

fn start_keeper(entry: &BoardEntry, context: &WrapContext) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "trap '' HUP INT TERM; read -r _"]).env_clear().current_dir("/").process_group(0);
    shell.stdin(context.watchdog.try_clone()?).stdout(entry.lock.try_clone()?).stderr(Stdio::null()).spawn()
}
