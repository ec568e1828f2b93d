//! What jobrun says about each event, in one line.

use crate::{
    base::{show_duration, show_size, text::first_names},
    cards::{joined, named},
    model::{AttemptResult, Awaited, CardChange, Event, ImageEvent, Outcome, SkipCause, SourceEvent, WantedCards},
};

#[derive(Debug, PartialEq)]
pub enum Message {
    Note(String),
    Warning(String),
}

/// None for an event that is not shown, or is shown in a form of its own. The text is not masked.
pub fn message(event: &Event) -> Option<Message> {
    use Message::{Note, Warning};
    Some(match event {
        Event::ListDivided { shard, own, whole } => Note(format!(
            "shard {shard} has {own} of the items; every shard must show the same whole list: {whole}"
        )),
        Event::ItemsReused { count: 1 } => Note("1 item is left out, since it has passed already".into()),
        Event::ItemsReused { count } => Note(format!("{count} items are left out, since they have passed already")),
        Event::RunStarted { run, title, origin } => Note(format!("run {run} of {title} ({origin})")),
        Event::LogOpened { path } => Note(format!("log: {}", path.display())),
        Event::RunnerSkipped { reason } => Note(format!("skipping a runner: {reason}")),
        Event::AttemptStarted { runner, reason: None } => Note(format!("runner: {runner}")),
        Event::AttemptStarted { runner, reason: Some(reason) } => Note(format!("runner: {runner}, {reason}")),
        Event::AttemptEnded { result, next_runner } => Warning(fallback(result, next_runner.as_ref()?)),
        Event::Source { name, event: event @ SourceEvent::RepositoryIsElsewhere } => {
            Warning(format!("source {name}: {}", source(event)))
        }
        Event::Source { name, event } => Note(format!("source {name}: {}", source(event))),
        Event::Image(event) => Note(format!("image: {}", image(event))),
        Event::QueueChanged { wanted, obstacles } => {
            Note(format!("devices: waiting for {}: {}", wanted_cards(wanted), obstacles.join("; ")))
        }
        Event::PlaceInQueueLost => Warning(
            "this run lost its place in the queue for cards and queues again; jobrun or the engine was stopped for a while".into(),
        ),
        Event::CardSkipped { card, cause, detail } => match cause {
            SkipCause::Unhealthy => Warning(format!("card {card} is unhealthy, and was skipped: {detail}")),
            SkipCause::BusyButWanted => Warning(format!("card {card} was skipped: {detail}")),
            SkipCause::Busy => Note(format!("devices: card {card} was skipped: {detail}")),
        },
        Event::LeaseTaken { kind, cards, waited } => {
            Note(format!("devices: took {kind} {} after {}", named(cards), show_duration(*waited)))
        }
        Event::CardSuspected { cards } => {
            Note(format!("devices: item after item fails on {}, so one of them is tried again", named(cards)))
        }
        Event::CardsSetAside { kind, cards, why } => Warning(format!(
            "{} was set aside: {why}; the machine's owner can take it out of service with `jobrun devices drain {kind}:{}`",
            named(cards),
            joined(cards, ",")
        )),
        Event::CardCheckFailed { cards, .. } => {
            Note(format!("devices: the check failed on {}; looking for others", named(cards)))
        }
        Event::SeveralCardsLost { phase, items_left } => Warning(format!(
            "several cards became unhealthy under phase {phase}, so {items_left} of its items were not run; \
             unless the driver failed, the change is the likely cause"
        )),
        Event::HealthUnknown { waited } => Warning(format!(
            "it is not known whether the cards are healthy: there was no answer for {} (limits.idle)",
            show_duration(*waited)
        )),
        Event::LeaseReturned { cards, held, .. } => {
            Note(format!("devices: gave back {} after {}", named(cards), show_duration(*held)))
        }
        Event::LeftProcessesEnded { change, processes } => Note(format!(
            "devices: the job {}, so jobrun ends what earlier phases left running: {}",
            if *change == CardChange::Take { "takes cards" } else { "gives back its cards" },
            processes.join(", ")
        )),
        Event::Affected { suite, variant, test, build } => Note(format!(
            "affected: {suite} ({variant}): {} to test, {} to build: {}",
            test.len(),
            build.len(),
            first_names(test, " ")
        )),
        Event::NothingAffected => Warning("affected: nothing, so no test was selected".into()),
        Event::HangExplained { is_complete } => Note(format!(
            "its time is up; these are its processes{}. Python gets SIGABRT next, so that it prints its stacks",
            if *is_complete { "" } else { ", with the stacks that came in time" }
        )),
        Event::Retrying { outcome, attempt, attempts, delay } => {
            Note(format!("{}; attempt {attempt} of {attempts} in {}", outcome.reason()?, show_duration(*delay)))
        }
        Event::ItemStarted { title, cards } if cards.is_empty() => Note(format!("{title}: started")),
        Event::ItemStarted { title, cards } => Note(format!("{title}: started on {}", named(cards))),
        Event::ItemLogStarted { title } => Note(format!("{title}: its log follows")),
        Event::ItemEnded { title, outcome, attempts, took, .. } => {
            Note(format!("{title}: {}, in {}", item_verdict(outcome, *attempts), show_duration(*took)))
        }
        Event::PhaseFailed { outcome } => Note(outcome.reason()?.to_owned()),
        Event::ArtifactsCollected { count, directory } => Note(format!("artifacts: {count} in {}", directory.display())),
        Event::Exporting { name, to } => Note(format!("export {name}: packing it for {to}")),
        Event::Exported { name, result, took } => {
            Note(format!("export {name}: stored {}, in {}", show_size(result.size), show_duration(*took)))
        }
        Event::CleanupDeferred => Note("the rest of the cleanup goes on in the background".into()),
        Event::Note(text) | Event::ClientTold(text) => Note(text.clone()),
        Event::Warning(text) => Warning(text.clone()),
        Event::ChangeKnown { .. }
        | Event::JobStarted { .. }
        | Event::TestedKnown(_)
        | Event::TestedUnknown
        | Event::CommandFailed { .. }
        | Event::CardWaitEnded { .. }
        | Event::ItemLogOpened { .. }
        | Event::MaskAdded(_)
        | Event::SummaryWritten(_)
        | Event::PhaseConcluded(_)
        | Event::CardsSampled { .. }
        | Event::TestsCounted(_)
        | Event::FailuresLabelled { .. }
        | Event::Published { .. }
        | Event::ArtifactSaved { .. }
        | Event::Progress { .. }
        | Event::Waiting { .. }
        | Event::PhaseStarted { .. }
        | Event::Output(_)
        | Event::PhaseEnded { .. }
        | Event::Finished { .. } => return None,
    })
}

/// As it fits after "waiting for".
pub fn awaited(what: &Awaited) -> String {
    match what {
        Awaited::Cards { wanted, runs_ahead } => format!("{} ({runs_ahead} ahead)", wanted_cards(wanted)),
        Awaited::Source { name } => format!("the source {name}"),
        Awaited::Pod => "the pod".into(),
    }
}

fn wanted_cards(WantedCards { kind, count }: &WantedCards) -> String {
    format!("{count} of the {kind} cards")
}

fn fallback(attempt: &AttemptResult, next_runner: &str) -> String {
    let fault = attempt.fault.map(|kind| format!(" ({kind})")).unwrap_or_default();
    let reason = attempt.reason.as_deref().unwrap_or_default();
    format!("runner {}: {}{fault}: {reason}; falling back to {next_runner}", attempt.runner, attempt.status)
}

fn source(event: &SourceEvent) -> String {
    match event {
        SourceEvent::Locked => "another run is fetching it; waiting for that".into(),
        SourceEvent::Fetching { location } => format!("fetching {location}"),
        SourceEvent::Retrying { why, pause } => {
            format!("{why}; trying again in {}", show_duration(*pause))
        }
        SourceEvent::LocationFailed { why } => format!("{why}; trying the next location"),
        SourceEvent::NotThereYet { timeout } => {
            format!("not there yet; waiting for it up to {}", show_duration(*timeout))
        }
        SourceEvent::RepositoryIsElsewhere => "it is a linked worktree or a submodule, whose repository is not \
            copied; if the job runs git, use the main checkout or a `git` source"
            .into(),
        SourceEvent::Absent => "not found, and optional".into(),
        SourceEvent::Fetched { content, took } => format!("{content}, in {}", show_duration(*took)),
    }
}

fn image(event: &ImageEvent) -> String {
    match event {
        ImageEvent::Pulling { image } => format!("pulling {image}"),
        ImageEvent::LayerPulled { layer } => format!("layer {layer} is ready"),
        ImageEvent::Retrying { why } => format!("{why}; trying again"),
        ImageEvent::Pulled { took } => format!("pulled in {}", show_duration(*took)),
        ImageEvent::UpToDate { tag } => format!("{tag} is up to date"),
        ImageEvent::Building { name, context } => format!("building {name} from {context}"),
        ImageEvent::Built { took } => format!("built in {}", show_duration(*took)),
    }
}

fn item_verdict(outcome: &Outcome, attempts: u32) -> String {
    match outcome.reason() {
        Some(reason) => reason.to_owned(),
        None if attempts > 1 => format!("flaky: passed on attempt {attempts}"),
        None => "passed".into(),
    }
}
