//! Concurrency groups among `host` runs. Each run in one has a notice on the board.

use async_trait::async_trait;

use crate::{
    model::{FOR_EVER, Fault, Message, Outcome},
    plan::Group,
    run::board::{self, Notice, OwnNotice},
    runner::{
        context::Context,
        group::{GroupRegistry, Member},
    },
};

struct Board<'a>(&'a Context);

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
    context.join_group(&Board(context), group, began).await?;
    Ok(notice)
}

#[async_trait]
impl GroupRegistry for Board<'_> {
    async fn members(&self, group: &Group) -> Result<Vec<Member>, Fault> {
        let live = board::notices().await?.into_iter().filter(|seen| seen.is_alive);
        let members = live.filter_map(|seen| {
            let (_, began) = seen.notice.group.filter(|(key, _)| *key == group.key)?;
            Some(Member { began, run: seen.notice.run, name: seen.path.display().to_string() })
        });
        Ok(members.collect())
    }

    async fn supersede(&self, member: &Member) {
        board::tell(&member.run, Message::Superseded).await.ok();
    }

    async fn force_remove(&self, member: &Member) -> Result<(), Fault> {
        let swept = self.0.cleanup.sweep_board(|seen| seen.notice.run == member.run).await;
        swept.into_iter().try_for_each(|swept| swept.map(drop))
    }
}
