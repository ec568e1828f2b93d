//! `jobrun doctor`.

use super::say;
use crate::{
    config::Config,
    doctor::{self, Health},
    home::Home,
    invalid::Invalid,
    outcome::EXIT_FAULT,
    plan::secrets_of,
    report::plain,
};

pub async fn execute(arguments: &super::Looking, config: &Config) -> Result<u8, Invalid> {
    let findings = doctor::examine(&Home::locate()?, config, &config.runners(&arguments.runners)?).await;
    let mut lines = Vec::new();
    for group in findings.chunk_by(|a, b| a.runner == b.runner) {
        lines.push(group[0].runner.as_ref().map_or("this machine".into(), |runner| format!("runner {runner}")));
        for finding in group {
            let status = serde_json::json!(finding.status);
            lines.push(plain(&format!(
                "  {:8} {:11} {}",
                status.as_str().unwrap_or_default(),
                finding.check,
                finding.detail
            )));
            lines.extend(finding.remedy.as_ref().map(|remedy| format!("{:23}to mend it: {remedy}", "")));
        }
    }
    let text = if arguments.json { format!("{:#}", serde_json::json!(findings)) } else { lines.join("\n") };
    say(secrets_of(None).mask(&text));
    Ok(if findings.iter().any(|finding| finding.status == Health::Failed) { EXIT_FAULT } else { 0 })
}
