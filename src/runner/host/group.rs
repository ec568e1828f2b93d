//! Concurrency groups. Each `host` run in one has a notice on the board.

use crate::{
    model::{FOR_EVER, Outcome},
    plan::Group,
    run::board::{Notice, OwnNotice},
    runner::{context::Context, group::Registry},
};

/// The run is in the group until the notice is dropped.
pub async fn join(group: &Group, context: &Context) -> Result<OwnNotice, Outcome> {
    let began = jiff::Timestamp::now().as_millisecond() - context.plan.made_at.elapsed().as_millis() as i64;
    let notice = Notice {
        run: context.id.clone(),
        mark: Some(context.marks),
        group: Some((group.key.clone(), began)),
        ..Notice::default()
    };
    let notice = OwnNotice::post(notice, &context.journal, context.inbox()).await?;
    notice.renew(FOR_EVER);
    context.join_group(Registry::Board, group, began).await?;
    Ok(notice)
}
