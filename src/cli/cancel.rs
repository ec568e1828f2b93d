//! `jobrun cancel`.

use std::time::Duration;

use super::{gc, grumble, say};
use crate::{
    cancel,
    config::Config,
    home::{Home, is_run_id},
    invalid::Invalid,
    outcome::EXIT_FAULT,
    run::signals,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run's id, from the first line of its log. The beginning will do for a run of your own
    id: String,
}

pub async fn execute(Arguments { id }: &Arguments, config: &Config) -> Result<u8, Invalid> {
    let home = Home::locate()?;
    let mut own = home.working();
    own.retain(|run| !id.is_empty() && run.starts_with(id) && home.is_alive(run) == Some(true));
    match own.as_slice() {
        [] => {}
        [run] => {
            // It may be ending by itself just now, which is as good.
            signals::send_command(&home.work(run)).await.ok();
            let ended = async {
                while home.is_alive(run) == Some(true) {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            };
            let in_time = tokio::time::timeout(cancel::EXIT * 2, ended).await.is_ok();
            say(format!(
                "run {run} {}",
                if in_time { "has ended" } else { "was asked to end, and has not; is it suspended?" }
            ));
            return Ok(if in_time { 0 } else { EXIT_FAULT });
        }
        several => return Err(Invalid::new(format!("`{id}` begins several runs: {}", several.join(", ")))),
    }
    if is_run_id(id) {
        for (_, venue) in gc::venues(config, &[], Vec::new()).await? {
            match async { venue?.cancel(id).await }.await {
                Ok(true) => {
                    say(format!("run {id} was asked to end"));
                    return Ok(0);
                }
                Ok(false) => {}
                Err(fault) => grumble(fault),
            }
        }
    }
    Err(Invalid::new(format!("no run `{id}` is going on")))
}
