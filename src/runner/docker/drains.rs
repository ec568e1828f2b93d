//! The drained cards of an engine: one empty volume for each, with the facts in a label.

use std::collections::HashMap;

use bollard::{
    models::VolumeCreateRequest,
    query_parameters::{ListVolumesOptions, RemoveVolumeOptions},
};

use crate::{
    cards::Drain,
    engine::{Engine, status},
    model::outcome::Fault,
};

const DRAIN_LABEL: &str = "jobrun.drain";

fn volume_of(drain: &Drain) -> String {
    format!("jobrun-drain-v1.{}", drain.key())
}

impl Engine {
    pub async fn drains(&self) -> Result<Vec<Drain>, Fault> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![DRAIN_LABEL.to_owned()])]));
        let listed = self.api.list_volumes(Some(ListVolumesOptions { filters })).await;
        let volumes = listed.map_err(|error| self.fault("list the drained cards", &error))?.volumes;
        Ok(volumes
            .iter()
            .flatten()
            .filter_map(|volume| serde_json::from_str(volume.labels.get(DRAIN_LABEL)?).ok())
            .collect())
    }

    /// A card that is drained already keeps its first reason.
    pub async fn add_drain(&self, drain: &Drain) -> Result<(), Fault> {
        let json = serde_json::to_string(drain).expect("a drain is plain data");
        let labels = HashMap::from([(DRAIN_LABEL.to_owned(), json)]);
        let request = VolumeCreateRequest { name: Some(volume_of(drain)), labels: Some(labels), ..Default::default() };
        self.api.create_volume(request).await.map(drop).map_err(|error| self.fault("drain the card", &error))
    }

    pub async fn remove_drain(&self, drain: &Drain) -> Result<(), Fault> {
        match self.api.remove_volume(&volume_of(drain), None::<RemoveVolumeOptions>).await {
            Err(error) if status(&error) != Some(404) => Err(self.fault("undrain the card", &error)),
            _ => Ok(()),
        }
    }
}
