//! What our own files say about a label and a trace, in words that don't depend on any table's order.

use serde::{Deserialize, Serialize};

use super::limits;
use crate::trace::{Certainty, Kind, Label, LabelId, Labels, Meta, Nanos, Run, Shape, SiteId};

/// A label without its name. Many labels share one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Form {
    pub kind: Kind,
    /// A call's `driver_call` is left empty here, since it is an index.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shape: Shape,
    #[serde(default, skip_serializing_if = "is_default")]
    pub certainty: Certainty,
    #[serde(default, skip_serializing_if = "is_default")]
    pub driver_call: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub site: Option<SiteId>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Form {
    pub fn new(kind: Kind, shape: Shape) -> Self {
        Self { kind, shape, certainty: Certainty::Exact, driver_call: None, site: None }
    }

    pub fn of(label: &Label, labels: &Labels) -> Self {
        let mut form = Self { certainty: label.certainty, site: label.site, ..Self::new(label.kind, label.shape) };
        if let Shape::Call { driver_call, .. } = &mut form.shape {
            form.driver_call = driver_call.take().map(|name| labels.name(name).to_owned());
        }
        form
    }

    pub fn intern(&self, name: &str, labels: &mut Labels) -> LabelId {
        let (name, mut shape) = (labels.intern_name(name), self.shape);
        if let Shape::Call { driver_call, .. } = &mut shape {
            *driver_call = self.driver_call.as_deref().map(|name| labels.intern_name(name));
        }
        labels.intern(Label { name, kind: self.kind, shape, certainty: self.certainty, site: self.site })
    }
}

/// Whether what a file says of itself keeps the promises that views rely on.
pub fn is_sound(meta: &Meta, run: Option<&Run>) -> bool {
    let is_time = |time: Nanos| time.0.unsigned_abs() <= limits::TIME.0.unsigned_abs();
    let kept = meta.kept.iter().flat_map(|kept| &kept.intervals).flat_map(|interval| [interval.start, interval.end]);
    meta.epoch.is_none_or(is_time)
        && kept.clone().all(is_time)
        && kept.is_sorted()
        && run.is_none_or(|run| run.shown_pass < run.pass_walls.len().max(1))
}
