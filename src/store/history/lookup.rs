//! What a run asks of the history.

use std::collections::HashMap;

use super::{History, HistoryError};

impl History {
    /// How many seconds each item of a phase takes, by its name.
    pub fn lengths(&self, series: &str, phase: &str) -> Result<HashMap<String, f64>, HistoryError> {
        let mut query = self.connection.prepare("SELECT name, seconds FROM items WHERE series = ? AND phase = ?")?;
        let rows = query.query_map([series, phase], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
