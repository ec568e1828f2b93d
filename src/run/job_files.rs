//! Reads files where the job runs, through a shell there.

use super::attempt::Attempt;
use crate::{
    base::units::show_size,
    model::outcome::{FaultKind, Outcome},
    runner::{Chunk, ExecUser},
    scripts::{self, Fence, Piece, Program},
};

impl Attempt<'_> {
    /// Runs a program that ends its output with `fields` markers, and gives what stands before each.
    async fn fields_of(&self, program: Program, fields: usize, most: u64) -> Result<Vec<String>, Outcome> {
        let mut fence = Fence::random();
        let mut process =
            self.executor.spawn(&ExecUser::Privileged, &Program::new().set("fence", fence.word()).and(program)).await?;
        let (mut whole, mut open, mut bytes) = (Vec::new(), Vec::new(), 0);
        while whole.len() < fields {
            let chunk =
                process.next_chunk().await.ok_or(FaultKind::Engine.because("reading the job's files broke off"))?;
            let Chunk::Stdout(chunk) = chunk else { continue };
            fence.push(&chunk, |piece| match piece {
                Piece::Bytes(part) => open.extend_from_slice(part),
                Piece::Marker => whole.push(String::from_utf8_lossy(&std::mem::take(&mut open)).into_owned()),
            });
            bytes += chunk.len() as u64;
            if bytes > most {
                return Err(Outcome::failed(format!(
                    "what jobrun must read is larger than the limit of {}",
                    show_size(most)
                )));
            }
        }
        Ok(whole)
    }

    /// Nothing for each that cannot be read. `most` is for all together.
    pub async fn read_files(&self, paths: Vec<String>, most: u64) -> Result<Vec<Option<String>>, Outcome> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let mut fields = self
            .fields_of(Program::new().list("paths", &paths).then(scripts::SEND_FILES), 2 * paths.len(), most)
            .await?;
        Ok(fields
            .as_chunks_mut()
            .0
            .iter_mut()
            .map(|[text, code]| (code == "0").then(|| std::mem::take(text)))
            .collect())
    }

    /// Those of `paths` that are in the workspace.
    pub async fn existing<'a>(&self, paths: Vec<&'a String>) -> Result<std::collections::HashSet<&'a str>, Outcome> {
        if paths.is_empty() {
            return Ok(Default::default());
        }
        let program =
            Program::new().set("folder", self.executor.workspace()).list("paths", &paths).then(scripts::WHICH_EXIST);
        let answers = self.fields_of(program, 1, u64::MAX).await?.swap_remove(0);
        Ok(paths
            .into_iter()
            .zip(answers.chars())
            .filter(|(_, answer)| *answer == 'y')
            .map(|(path, _)| path.as_str())
            .collect())
    }
}
